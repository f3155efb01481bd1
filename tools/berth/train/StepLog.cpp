#include "tools/berth/train/StepLog.h"

#include "llvm/Support/Format.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MathExtras.h"

#include <cmath>

using namespace std::chrono_literals;

namespace berth::driver::training {
namespace {

std::string durationText(double exact) {
  auto seconds = static_cast<int64_t>(std::min(std::ceil(exact), 1e15));
  if (seconds < 60)
    return llvm::formatv("{0}s", seconds);
  if (seconds < 3600)
    return llvm::formatv("{0}m{1,0+2}s", seconds / 60, seconds % 60);
  return llvm::formatv("{0}h{1,0+2}m", seconds / 3600, seconds / 60 % 60);
}

} // namespace

StepLog::StepLog(int64_t done, int64_t steps)
    : firstStep(done + 1), steps(steps),
      isTerminal(llvm::outs().is_displayed() && llvm::StringRef(std::getenv("TERM")) != "dumb"),
      startStep(done) {}

std::string StepLog::text(const StepReport &report, Clock::time_point now) const {
  std::string text;
  llvm::raw_string_ostream out(text);
  std::string total = std::to_string(steps);
  out << "step " << llvm::right_justify(std::to_string(report.step), total.size()) << "/" << total
      << llvm::format("  loss %#.6g", report.loss) << report.metrics;
  if (report.learningRate)
    out << llvm::format("  lr %.3g", *report.learningRate);
  if (report.gradientNorm)
    out << llvm::format("  norm %.3g", *report.gradientNorm);
  if (report.skipped)
    out << "  skipped " << report.skipped;
  double seconds = std::chrono::duration<double>(now - start).count();
  double rate = static_cast<double>(samples) / seconds;
  out << "  epoch " << report.epoch << llvm::format("  %.*f samples/s", rate < 10 ? 2 : 0, rate);
  if (report.step < steps)
    out << "  "
        << durationText(seconds / static_cast<double>(report.step - startStep) *
                        static_cast<double>(steps - report.step))
        << " left";
  return text;
}

void StepLog::record(const StepReport &report) {
  Clock::time_point now = Clock::now();
  bool stays = report.step == firstStep || report.step == steps ||
               report.step % llvm::divideCeilSigned(steps, 10) == 0;
  if (!stays && now - printedAt < (isTerminal ? 100ms : 30s))
    return;
  if (stays || !isTerminal) {
    line() << text(report, now) << "\n";
  } else {
    // Wrapping is off meanwhile, since only the cursor's row can be erased.
    line() << "\033[?7l" << text(report, now) << "\033[?7h";
    hasLiveLine = true;
  }
  llvm::outs().flush();
  printedAt = now;
  if (report.step == firstStep) {
    start = now;
    startStep = report.step;
    samples = 0;
  }
}

llvm::raw_ostream &StepLog::line() {
  eraseLiveLine();
  return llvm::outs();
}

void StepLog::eraseLiveLine() {
  if (std::exchange(hasLiveLine, false))
    llvm::outs() << "\r\033[K";
  llvm::outs().flush();
}

} // namespace berth::driver::training
