// Packer: gives buffers of known size and lifetime their offsets in one arena.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace berth::solvers {

/// A buffer of `size` bytes that is live during [lower, upper).
struct Interval {
  int64_t lower, upper, size;
};

/// The most that the sizes of one problem may add up to.
constexpr int64_t maxPackedBytes = int64_t{1} << 61;

struct PackOptions {
  /// Any packing of at most this height will do. Without it, the lowest is sought.
  std::optional<int64_t> capacity = std::nullopt;
  /// Without a capacity, a height within this fraction of the lower bound will do.
  double tolerance = 0.002;
  /// Bounds the exact search, in visits to a buffer or a moment; each takes a few nanoseconds. By
  /// default it grows in step with the number of buffers.
  std::optional<int64_t> work = std::nullopt;
};

struct Packing {
  /// One for each buffer, in the order given.
  std::vector<int64_t> offsets;
  /// The bytes that hold them all.
  int64_t height = 0;
  /// No packing is lower: the most bytes live at once, or more if the search has proved it.
  int64_t lowerBound = 0;
};

/// Places the buffers so that no two that are live together share a byte. The result is the lowest
/// found, and may exceed the capacity. Each offset is a sum of sizes, so aligned sizes give aligned
/// offsets. The same input gives the same result.
Packing pack(std::span<const Interval> buffers, const PackOptions &options = {});

/// The most bytes live at once: no packing is lower.
int64_t peakLiveBytes(std::span<const Interval> buffers);

} // namespace berth::solvers
