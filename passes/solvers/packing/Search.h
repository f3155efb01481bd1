// Exact search for a packing within a capacity, bounded by work.

#pragma once

#include "passes/solvers/packing/Problem.h"

namespace berth::solvers::packing {

struct SearchResult {
  std::optional<Placement> placement;
  /// Whether there is proved to be none. Otherwise a missing one means that the work ran out.
  bool isImpossible = false;
  int64_t work = 0;
};

/// `capacity` must be at least the problem's peak.
SearchResult search(const Problem &problem, int64_t capacity, int64_t work);

} // namespace berth::solvers::packing
