// The blocking of a matrix product.
//
// A task owns a rectangle of the result. For each step in depth it takes one block of `rhs`, which
// stays in the second cache, and runs its rows of `lhs` past it. Threads share no buffer, and so
// never wait for each other.

#include "runtime/cpu/Gemm.h"

namespace berth::cpu {
namespace {

using math::maxsi;
using math::minsi;
using Access = Gemm::Access;

/// A block of `rhs` leaves half of the second cache to the data that streams through.
constexpr int64_t maxRhsFloats = (lanes == 16 ? 576 : 192) * 1024 / sizeof(float);
constexpr int64_t maxDepthStep = 384;
/// The runs of memory that the hardware can prefetch side by side.
constexpr int64_t prefetchedRuns = 32;
/// Multiplications below which a task is not worth a thread.
constexpr int64_t workPerTask = 1 << 19;
constexpr int64_t tasksPerThread = 4;

int64_t builtLhsRows(const Gemm::Problem &problem) {
  return problem.lhs == Access::Built ? Gemm::builtRows : 0;
}

/// A multiple of a cache line, small enough for one panel to fit in `floats` beside `lhs`.
int64_t chooseDepthStep(const Gemm::Problem &problem, int64_t floats) {
  if (problem.lhs == Access::AcrossDepth || problem.rhs == Access::AcrossDepth)
    return prefetchedRuns;
  const int64_t fitting = floats / (panelWidth + builtLhsRows(problem));
  const int64_t most = minsi(maxDepthStep, fitting / floatsPerLine * floatsPerLine);
  return roundUp(divideUp(problem.depth, divideUp(problem.depth, most)), floatsPerLine);
}

} // namespace

void splitForThreads(const Gemm::Problem &problem, int threads, Split &rows, Split &columns) {
  // However narrow a product is, it takes the time to move its operands.
  const double work = static_cast<double>(problem.batches * roundUp(problem.rows, lanes)) *
                      static_cast<double>(roundUp(problem.columns, lanes)) *
                      static_cast<double>(roundUp(problem.depth, lanes));
  while (threads > 1 && (rows.canGrow() || columns.canGrow())) {
    const int64_t tasks = problem.batches * rows.count * columns.count;
    const int64_t enough = tasksPerThread * threads;
    if (work < static_cast<double>((tasks + 1) * workPerTask) || tasks >= 2 * enough ||
        (tasks >= enough && tasks % threads == 0))
      return;
    // A cut between rows builds `rhs` again, which costs more than reading `lhs` again.
    const bool tall = rows.size / rows.count > 2 * columns.size / columns.count;
    ++(!columns.canGrow() || (tall && rows.canGrow()) ? rows : columns).count;
  }
}

void Gemm::run(Device &device, const Problem &problem, runtime::Workspace workspace) const {
  const ThreadShares shares(workspace, device.threads());
  const int64_t depthStep = chooseDepthStep(problem, shares.floats());
  const int64_t rhsFloats =
      minsi(maxRhsFloats, shares.floats() - (builtLhsRows(problem) * depthStep));
  const int64_t panels = maxsi<int64_t>(1, rhsFloats / (depthStep * panelWidth));

  Split rows = {problem.rows, builtRows, 1};
  Split columns = {problem.columns, panelWidth, divideUp(problem.columns, panels * panelWidth)};
  splitForThreads(problem, device.threads(), rows, columns);

  const int64_t tasksPerBatch = rows.count * columns.count;
  const int64_t tasks = problem.batches * tasksPerBatch;
  const auto columnsOf = [&](int64_t task) { return columns[task % tasksPerBatch / rows.count]; };
  device.forEachTask(tasks, [&](int64_t task, int thread) {
    Runs afterwards;
    if (const int64_t next = task + device.threads(); next < tasks)
      afterwards =
          rhsSource(next / tasksPerBatch, {0, minsi(depthStep, problem.depth)}, columnsOf(next));
    runTask(problem, task / tasksPerBatch, rows[task % rows.count], columnsOf(task), depthStep,
            shares.of(thread), afterwards);
  });
}

void Gemm::runTask(const Problem &problem, int64_t batch, Range rows, Range columns,
                   int64_t depthStep, float *buffer, Runs afterwards) const {
  float *rhsBuffer = buffer + (builtLhsRows(problem) * depthStep);
  const int64_t rowStep = problem.lhs == Access::Built ? builtRows : rows.size;
  const int64_t rowSteps = divideUp(rows.size, rowStep);
  const auto rowsAt = [&](int64_t step) {
    return Range{rows.begin + (step * rowStep), minsi(rowStep, rows.size - (step * rowStep))};
  };
  const Matrix<float> out = outMatrix(batch);
  Matrix<const float> addend = addendMatrix(batch);

  for (int64_t k = 0; k < problem.depth; k += depthStep, addend = out) {
    const Range depth = {k, minsi(depthStep, problem.depth - k)};
    const Panels rhs = rhsBlock(batch, depth, columns, rhsBuffer);
    const Range next = {depth.end(), minsi(depthStep, problem.depth - depth.end())};
    const Runs upcoming = next.size > 0 ? rhsSource(batch, next, columns) : afterwards;
    for (int64_t step = 0; step < rowSteps; ++step) {
      const Range block = rowsAt(step);
      const Runs upcomingLhs = step + 1 < rowSteps ? lhsSource(batch, rowsAt(step + 1), depth)
                               : next.size > 0     ? lhsSource(batch, rowsAt(0), next)
                                                   : Runs{};
      multiply({.rows = block.size,
                .columns = columns.size,
                .depth = depth.size,
                .lhs = lhsBlock(batch, block, depth, buffer),
                .rhs = rhs,
                .alpha = problem.alpha,
                .addend = addend.data != nullptr ? addend.from(block.begin, columns.begin) : addend,
                .out = out.from(block.begin, columns.begin),
                .upcoming = upcoming.share(step, rowSteps),
                .upcomingLhs = upcomingLhs});
    }
  }
}

} // namespace berth::cpu
