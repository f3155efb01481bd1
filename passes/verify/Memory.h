// A model of memory for the plan checker: which launch last wrote each byte, and with what.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace berth::verify {

/// The bytes [begin, end) of a binding, or of an arena if `binding` is null.
struct Place {
  plan::BindingOp binding;
  int64_t begin = 0, end = 0;
  /// Whether it lies outside the device.
  bool isAway = false;

  std::pair<mlir::Operation *, unsigned> space() const { return {binding, isAway}; }

  bool operator==(const Place &) const = default;
  bool overlaps(const Place &other) const {
    return space() == other.space() && std::max(begin, other.begin) < std::min(end, other.end);
  }
};

/// Bytes that a launch has written. `value` is null where it left scratch data.
struct Written {
  Place place;
  plan::LaunchOp launch;
  mlir::Value value;
};

/// Each write adds at most two ranges, so n writes and lookups take O(n log n).
class Memory {
public:
  void write(const Written &written) {
    if (written.place.begin == written.place.end)
      return;
    Ranges &ranges = spaces[written.place.space()];
    split(ranges, written.place.begin);
    split(ranges, written.place.end);
    ranges.erase(ranges.upper_bound(written.place.begin), ranges.upper_bound(written.place.end));
    ranges.emplace(written.place.end, written);
  }

  /// The first bytes of `place` that a launch has set to anything but `value`, or null.
  const Written *findOtherThan(mlir::Value value, const Place &place) {
    Ranges &ranges = spaces[place.space()];
    for (auto it = ranges.upper_bound(place.begin);
         it != ranges.end() && it->second.place.overlaps(place); ++it)
      if (it->second.value != value)
        return &it->second;
    return nullptr;
  }

  /// All that has been written to bindings and not overwritten since.
  llvm::SmallVector<Written> changedBindings() const {
    llvm::SmallVector<Written> changed;
    for (const auto &[space, ranges] : spaces)
      if (space.first)
        llvm::append_range(changed, llvm::make_second_range(ranges));
    return changed;
  }

private:
  /// Disjoint, and keyed by their ends.
  using Ranges = std::map<int64_t, Written>;

  /// Makes `offset` a boundary between ranges.
  static void split(Ranges &ranges, int64_t offset) {
    auto upper = ranges.upper_bound(offset);
    if (upper == ranges.end() || upper->second.place.begin >= offset)
      return;
    Written lower = upper->second;
    lower.place.end = upper->second.place.begin = offset;
    ranges.emplace(offset, lower);
  }

  llvm::MapVector<std::pair<mlir::Operation *, unsigned>, Ranges> spaces;
};

} // namespace berth::verify
