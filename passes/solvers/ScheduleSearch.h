// ScheduleSearch: trades time for memory, by running nodes again, spilling and reordering.

#pragma once

#include "passes/solvers/Dataflow.h"

#include <span>

namespace berth::solvers {

struct Schedule {
  std::vector<int> order;
  int64_t peak;
  /// Beyond those of running each node once.
  int64_t extraCost, extraFlops;
};

inline constexpr double absurdPrice = 30;

/// The schedules found, by falling peak; the first is each node once, in order. `flopLimits` rise,
/// and bound `extraFlops`: within each, the result holds every schedule that no other within that
/// limit beats in both peak and cost. The work is about linear in the number of nodes. The search
/// ends where the whole peak would be worth `highestPrice` times the cost of the first.
std::vector<Schedule> searchSchedules(const Dataflow &flow, std::span<const int64_t> flopLimits,
                                      double highestPrice = absurdPrice);

} // namespace berth::solvers
