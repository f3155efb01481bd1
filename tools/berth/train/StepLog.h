// StepLog: what `berth train` prints as it goes.
//
// A log gets a line for the first step, each tenth of the run, and every half minute between. A
// terminal keeps the tenths, and shows the latest step below them, on a line that it rewrites.

#pragma once

#include "llvm/Support/raw_ostream.h"

#include <chrono>
#include <optional>

namespace berth::driver::training {

struct StepReport {
  int64_t step = 0;
  int64_t epoch = 0;
  double loss = 0;
  /// The other scalars, as they are to be printed.
  std::string metrics;
  std::optional<double> learningRate;
  std::optional<double> gradientNorm;
  int64_t skipped = 0; ///< So far.
};

class StepLog {
public:
  /// The run has taken `done` of its `steps` before.
  StepLog(int64_t done, int64_t steps);
  StepLog(const StepLog &) = delete;
  StepLog &operator=(const StepLog &) = delete;
  ~StepLog() { eraseLiveLine(); }

  void countSamples(int64_t count) { samples += count; }
  void record(const StepReport &report);
  /// Standard output, for a whole line.
  llvm::raw_ostream &line();
  void eraseLiveLine();

private:
  using Clock = std::chrono::steady_clock;

  std::string text(const StepReport &report, Clock::time_point now) const;

  int64_t firstStep;
  int64_t steps;
  bool isTerminal;
  bool hasLiveLine = false;
  /// Rates count from the end of the first step, which pays for touching the memory.
  Clock::time_point start = Clock::now();
  int64_t startStep;
  int64_t samples = 0;
  Clock::time_point printedAt = start;
};

} // namespace berth::driver::training
