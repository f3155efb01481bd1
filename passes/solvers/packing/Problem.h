// A packing problem, reduced to what decides which buffers may share bytes.

#pragma once

#include "passes/solvers/Packer.h"

#include <algorithm>

namespace berth::solvers::packing {

/// The sections [first, last). A section is a set of buffers that are live together, and that no
/// other moment's set contains. Two lifetimes overlap exactly if they share a section.
struct Span {
  int32_t first = 0, last = 0;

  int32_t length() const { return last - first; }
  bool meets(Span other) const { return first < other.last && other.first < last; }
  Span joined(Span other) const {
    return {std::min(first, other.first), std::max(last, other.last)};
  }
  bool operator==(const Span &) const = default;
};

struct Buffer {
  Span life;
  int64_t size = 0;
};

struct Problem {
  explicit Problem(std::span<const Interval> intervals);

  /// Those that have bytes and are live at some time, sorted by life and then by size.
  std::vector<Buffer> buffers;
  /// For each buffer, the number of its interval.
  std::vector<size_t> origins;
  /// For each section, the bytes that are live.
  std::vector<int64_t> loads;
  int64_t peak = 0;
};

struct Placement {
  /// One for each of the problem's buffers.
  std::vector<int64_t> offsets;
  int64_t height = 0;
};

} // namespace berth::solvers::packing
