// Says when a search has stalled, and how many moves it should take back.
//
// A large problem has many hard places, and to start afresh at each would lose all those before. So
// a retreat is short at first. While the search stays stuck, its patience and its retreats grow as
// in Luby, Sinclair and Zuckerman, "Optimal Speedup of Las Vegas Algorithms" (1993).

#pragma once

#include <bit>
#include <cstddef>

namespace berth::solvers::packing {

class Restarts {
public:
  void noteFailure() { ++failures; }

  /// `placed` is the search's progress.
  bool isDue(size_t placed) {
    if (placed > maxSinceRestart) {
      maxSinceRestart = placed;
      failures = 0;
    }
    return failures >= leastPatience * luby(triesHere + 1);
  }

  /// Returns the number of moves to take back.
  size_t begin() {
    if (maxSinceRestart > stuckAt + shortestRetreat / 2) {
      stuckAt = maxSinceRestart;
      triesHere = 0;
    }
    ++restarts;
    maxSinceRestart = failures = 0;
    return shortestRetreat * luby(++triesHere);
  }

  size_t count() const { return restarts; }

private:
  static constexpr size_t leastPatience = 100;
  static constexpr size_t shortestRetreat = 512;

  /// From index 1: 1, 1, 2, 1, 1, 2, 4, ...
  static size_t luby(size_t index) {
    while (!std::has_single_bit(index + 1))
      index -= std::bit_floor(index) - 1;
    return (index + 1) / 2;
  }

  size_t restarts = 0;
  /// The most buffers placed since the last restart, and the failures since that was reached.
  size_t maxSinceRestart = 0, failures = 0;
  /// The progress at the furthest stall, and the restarts that have not got well past it.
  size_t stuckAt = 0, triesHere = 0;
};

} // namespace berth::solvers::packing
