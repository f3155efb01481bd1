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

constexpr int64_t maxDepthStep = 384;
/// Multiplications below which a task is not worth a thread.
constexpr int64_t workPerTask = 1 << 19;
constexpr int64_t extraTasksPerThread = 6;

int64_t builtLhsRows(const Gemm::Problem &problem) {
  return problem.lhs == Access::Built ? Gemm::builtRows : 0;
}

/// A block of `rhs` leaves half of the second cache to the data that streams through. But `lhs` is
/// built again for each block, which costs more than spilling from a small cache.
int64_t maxRhsFloats(const Gemm::Problem &problem) {
  const int64_t kibibytes = lanes == 16 || problem.lhs == Access::Built ? 576 : 192;
  return kibibytes * 1024 / static_cast<int64_t>(sizeof(float));
}

/// A multiple of a cache line, small enough for one panel to fit in `floats` beside `lhs`.
int64_t chooseDepthStep(const Gemm::Problem &problem, int64_t floats) {
  const int64_t fitting = floats / (panelWidth + builtLhsRows(problem));
  const int64_t maximum = minsi(maxDepthStep, fitting / floatsPerLine * floatsPerLine);
  return roundUp(divideUp(problem.depth, divideUp(problem.depth, maximum)), floatsPerLine);
}

/// How long the busiest thread takes for each step in depth, counted in multiplications.
double estimateTime(const Gemm::Problem &problem, int threads, Split rows, Split columns) {
  // Getting an operand takes as long as multiplying it by this many rows or columns.
  const int64_t rhsCost = 12;
  // A shallow product mostly writes its result, and suffers where threads meet within a row.
  const int64_t lhsCost = (problem.lhs == Access::Built ? 20 : 8) + (2048 / problem.depth);
  const int64_t height = rows.longest();
  const int64_t width = columns.longest();
  const auto task = static_cast<double>((height * width) + (rhsCost * width) + (lhsCost * height));
  const int64_t turns = divideUp(problem.batches * rows.count * columns.count, threads);
  // Cores differ in speed, so some thread waits for a part of another's last task.
  return task * (static_cast<double>(turns) + 0.1);
}

} // namespace

void splitForThreads(const Gemm::Problem &problem, int threads, Split &rows, Split &columns) {
  // However narrow a product is, it takes the time to move its operands.
  const double work = static_cast<double>(problem.batches * roundUp(problem.rows, lanes)) *
                      static_cast<double>(roundUp(problem.columns, lanes)) *
                      static_cast<double>(roundUp(problem.depth, lanes));
  const int64_t given = problem.batches * rows.count * columns.count;
  const auto maximum = static_cast<int64_t>(
      minsi(work / workPerTask, static_cast<double>(given + (extraTasksPerThread * threads))));
  if (threads == 1 || maximum <= given)
    return;

  const Split fewestRows = rows;
  const Split fewestColumns = columns;
  double best = estimateTime(problem, threads, rows, columns);
  for (Split down = fewestRows; down.count <= down.units(); down.count += 1 + (down.count / 8)) {
    const int64_t bands = problem.batches * down.count;
    if (bands * fewestColumns.count > maximum)
      break;
    // For each number of turns, the most columns that need no further turn.
    for (int64_t turns = divideUp(bands * fewestColumns.count, threads);; ++turns) {
      Split across = fewestColumns;
      across.count = minsi(minsi(turns * threads, maximum) / bands, across.units());
      if (const double time = estimateTime(problem, threads, down, across); time < best) {
        best = time;
        rows = down;
        columns = across;
      }
      if (turns * threads >= maximum || !across.canGrow())
        break;
    }
  }
}

void splitForPausing(const Device &device, int64_t depth, Split &rows, Split columns) {
  constexpr int64_t mostWork = int64_t{1} << 30;
  // Each cut has `rhs` packed once more.
  constexpr int64_t fewestRows = 256;
  if (device.bookmark == nullptr)
    return;
  const int64_t most = maxsi(fewestRows, mostWork / maxsi<int64_t>(1, columns.longest() * depth));
  rows.count = maxsi(rows.count, Split::atMost(rows.size, rows.unit, most).count);
}

void Gemm::run(Device &device, const Problem &problem, runtime::Workspace workspace) const {
  const ThreadShares shares(workspace, device.threads());
  const int64_t depthStep = chooseDepthStep(problem, shares.floats());
  const int64_t rhsFloats =
      minsi(maxRhsFloats(problem), shares.floats() - (builtLhsRows(problem) * depthStep));
  const int64_t panels = maxsi<int64_t>(1, rhsFloats / (depthStep * panelWidth));

  Split rows = {problem.rows, tileRows, 1};
  Split columns = {problem.columns, panelWidth, divideUp(problem.columns, panels * panelWidth)};
  splitForPausing(device, problem.depth, rows, columns);
  splitForThreads(problem, device.threads(), rows, columns);

  const int64_t tasksPerBatch = rows.count * columns.count;
  const int64_t tasks = problem.batches * tasksPerBatch;
  const auto columnsOf = [&](int64_t task) { return columns[task % tasksPerBatch / rows.count]; };
  device.forEachTask(tasks, [&](int64_t task, int thread) {
    Runs afterwards;
    if (const int64_t next = device.taskAfter(task); next < tasks)
      afterwards =
          rhsSource(next / tasksPerBatch, {0, minsi(depthStep, problem.depth)}, columnsOf(next));
    runTask(device, problem, task / tasksPerBatch, rows[task % rows.count], columnsOf(task),
            depthStep, shares.of(thread), afterwards);
  });
}

void Gemm::runTask(const Device &device, const Problem &problem, int64_t batch, Range rows,
                   Range columns, int64_t depthStep, float *buffer, Runs afterwards) const {
  float *rhsBuffer = buffer + (builtLhsRows(problem) * depthStep);
  const int64_t rowStep = problem.lhs == Access::Built ? builtRows : rows.size;
  const int64_t rowSteps = divideUp(rows.size, rowStep);
  const auto rowsAt = [&](int64_t step) {
    return Range{rows.begin + (step * rowStep), minsi(rowStep, rows.size - (step * rowStep))};
  };
  const Matrix<float> out = outMatrix(batch);
  Matrix<const float> addend = addendMatrix(batch);

  for (int64_t k = 0; k < problem.depth && !device.isAbandoned(); k += depthStep, addend = out) {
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
