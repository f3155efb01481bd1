// Fetching what a product reads next, behind the arithmetic of its tiles.

#pragma once

#include "runtime/cpu/Blocks.h"

namespace berth::cpu {

/// The depth that a tile goes between two rounds of prefetches.
inline constexpr int64_t stretch = 64;

/// Fetches runs a few lines at a time. Asking for many at once would stall the arithmetic, as a
/// core can wait for only so many.
class Prefetcher {
public:
  Prefetcher(Runs runs, int64_t rounds)
      : linesPerRun(linesIn(runs)), gap(runs.stride - (linesPerRun * floatsPerLine)),
        lines(runs.count * linesPerRun), linesPerRound(divideUp(lines, rounds)) {
    restart(runs.data);
  }

  /// Starts on other runs, of the same extent.
  void restart(const float *first) {
    data = first;
    offset = 0;
    left = lines;
    leftInRun = linesPerRun;
  }

  BERTH_INLINE void round() {
    if (left <= 0)
      return;
    int64_t at = offset;
    int64_t inRun = leftInRun;
    BERTH_NO_UNROLL
    for (int64_t line = linesPerRound; line > 0; --line) {
      prefetch(data, at);
      at += floatsPerLine;
      if (--inRun == 0) {
        at += gap;
        inRun = linesPerRun;
      }
    }
    offset = at;
    leftInRun = inRun;
    left -= linesPerRound;
  }

private:
  static int64_t linesIn(Runs runs) {
    const bool aligned = reinterpret_cast<uintptr_t>(runs.data) % (floatsPerLine * 4) == 0 &&
                         runs.stride % floatsPerLine == 0;
    return divideUp(runs.length, floatsPerLine) + (aligned ? 0 : 1);
  }

  int64_t linesPerRun, gap, lines, linesPerRound;
  const float *data;
  int64_t offset, left, leftInRun;
};

} // namespace berth::cpu
