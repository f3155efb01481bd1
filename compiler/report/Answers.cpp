#include "compiler/report/Answers.h"

#include "compiler/Sizes.h"
#include "compiler/report/Wording.h"
#include "dialects/plan/PlanQueries.h"

#include "llvm/Support/FormatVariadic.h"

using llvm::formatv;

namespace berth::report {
namespace {

double ratio(double part, double whole) { return whole == 0 ? 1 : part / whole; }

std::string piecesText(const EntryReport &entry) {
  int64_t maximum = 1;
  for (const LoopReport &loop : entry.loops)
    maximum = std::max(maximum, loop.pieces);
  if (entry.loops.size() == 1)
    return formatv("1, of {0} pieces", maximum);
  return entry.loops.empty()
             ? "none"
             : formatv("{0}, of up to {1} pieces", entry.loops.size(), maximum).str();
}

} // namespace

void printComparison(const MemoryReport &written, const MemoryReport &changed,
                     llvm::raw_ostream &out) {
  int64_t gain = written.totalBytes() - changed.totalBytes();
  out << formatv("Training these parameters {0} {1}:\n", gain < 0 ? "takes another" : "saves",
                 formatSize(std::abs(gain)));
  auto printRow = [&](llvm::StringRef label, const std::string &before, const std::string &after) {
    if (before != after)
      out << formatv("  {0,-32}{1,13}{2,13}\n", label, before, after);
  };
  printRow("", "as written", "now");
  printRow("in all", formatSize(written.totalBytes()), formatSize(changed.totalBytes()));
  for (MemoryKind kind : {MemoryKind::Trainable, MemoryKind::Optimizer, MemoryKind::Accumulator,
                          MemoryKind::Gradient})
    printRow(labelOf(kind), formatSize(written.bytesByKind()[static_cast<size_t>(kind)]),
             formatSize(changed.bytesByKind()[static_cast<size_t>(kind)]));
  EntryReport before = written.mainStep();
  EntryReport after = changed.mainStep();
  printRow(labelOf(MemoryKind::Saved), formatSize(before.savedBytes), formatSize(after.savedBytes));
  printRow("work", flopsText(before.flops), flopsText(after.flops));
}

void printCurve(llvm::ArrayRef<MemoryReport> curve, llvm::raw_ostream &out) {
  out << "What each budget costs, in estimated time beside the fastest plan's:\n";
  out << formatv("{0,12}{1,12}{2,8}{3,12}  {4}\n", "budget", "step", "time", "recomputed", "loops");
  double fastest = curve.front().mainStep().seconds;
  std::string budget;
  for (const MemoryReport &report : curve) {
    // A size is rounded up, so the same one again would give the plan before.
    std::string size = formatSize(report.totalBytes());
    if (std::exchange(budget, size) == size) {
      if (&report != &curve.back())
        continue;
      size = "min";
    }
    EntryReport step = report.mainStep();
    double needed = static_cast<double>(step.flops - step.redoneFlops);
    out << formatv("{0,12}{1,12}{2,7:f2}x{3,12:p0}  {4}\n", size, formatSize(report.stepBytes()),
                   ratio(step.seconds, fastest),
                   needed == 0 ? 0 : static_cast<double>(step.redoneFlops) / needed,
                   piecesText(step));
  }
}

void printTimeline(plan::EntryOp entry, llvm::raw_ostream &out) {
  constexpr int64_t rows = 8;
  constexpr int64_t columns = 80;
  auto launches = static_cast<int64_t>(llvm::range_size(entry.getOps<plan::LaunchOp>()));
  std::vector<int64_t> live = liveBytes(entry);
  int64_t peak = *llvm::max_element(live);
  if (peak == 0)
    return;

  out << formatv("Live in the arena, over the {0} of this plan's '{1}':\n",
                 countText(launches, "launch", "launches"), printable(entry.getName().str()));
  for (int64_t row = rows - 1; row >= 0; --row) {
    std::string line;
    for (int64_t column = 0; column < columns; ++column) {
      int64_t first = column * launches / columns;
      int64_t end = std::max(first + 1, (column + 1) * launches / columns);
      int64_t maximum = *std::max_element(live.begin() + first, live.begin() + end);
      line += maximum > peak / rows * row ? '#' : ' ';
    }
    out << formatv("{0,12} |{1}\n",
                   row % (rows / 2) == rows / 2 - 1 ? formatSize(peak * (row + 1) / rows) : "",
                   llvm::StringRef(line).rtrim());
  }
}

} // namespace berth::report
