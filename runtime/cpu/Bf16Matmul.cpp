// matmul on bf16, where the CPU has dot products for it.
//
// A task owns a rectangle of the result, and packs blocks of `rhs` that stay in the second cache.
// Where it can, it takes the whole depth at once, so that sums stay in registers until they are
// rounded. Otherwise it goes in steps, and keeps the rectangle's sums in f32 between them.

#include "runtime/cpu/Bf16Matmul.h"

#include "runtime/cpu/Device.h"

#ifdef BERTH_DOT_PRODUCTS

namespace berth::cpu {
namespace {

using math::minsi;

/// Leaves half of the second cache to the data that streams through.
constexpr int64_t maxBytes = (lanes == 16 ? 576 : 192) * 1024;
/// Rows in a panel of `lhs`: whole tiles, and whole vectors.
constexpr int64_t lhsPanelRows = 48;

struct Blocking {
  int64_t batches = 1;
  Split rows;
  Split columns;
  int64_t depth = 0;
  int64_t depthStep = 0;
  bool packsLhs = false;

  bool hasSteps() const { return depthStep < depth; }
  Range stepAt(int64_t k) const { return {k, minsi(depthStep, depth - k)}; }
  int64_t tasks() const { return batches * rows.count * columns.count; }
  int64_t batchOf(int64_t task) const { return task / rows.count / columns.count; }
  Range columnsOf(int64_t task) const { return columns[task / rows.count % columns.count]; }

  // The parts of a thread's workspace, in bytes. Each is whole cache lines.
  int64_t paddedRows() const { return roundUp(rows.longest(), lhsPanelRows); }
  int64_t paddedColumns() const {
    return roundUp(columns.longest(), columns.size < pairPanelWidth ? lanes : pairPanelWidth);
  }
  int64_t rhsBytes() const { return roundUp(roundUp(depthStep, 2) * paddedColumns() * 2, 64); }
  int64_t lhsBytes() const { return packsLhs ? roundUp(depthStep, 2) * paddedRows() * 2 : 0; }
  int64_t sumBytes() const { return hasSteps() ? rows.longest() * paddedColumns() * 4 : 0; }
  int64_t bytes() const { return rhsBytes() + lhsBytes() + sumBytes(); }

  /// Cuts the longer side once more. A cut between rows packs `rhs` again, and one between columns
  /// only reads `lhs` again, unless that is packed too.
  bool cut() {
    const bool tall = rows.longest() > (packsLhs ? 1 : 2) * columns.longest();
    Split &side = !columns.canGrow() || (tall && rows.canGrow()) ? rows : columns;
    if (!side.canGrow())
      return false;
    ++side.count;
    return true;
  }

  void fitIn(int64_t available) {
    depthStep = depth;
    const int64_t panelBytes = roundUp(depth, 2) * minsi(paddedColumns(), pairPanelWidth) * 2;
    if (!packsLhs && panelBytes <= available) {
      columns =
          Split::atMost(columns.size, pairPanelWidth, available / panelBytes * pairPanelWidth);
      return;
    }
    const int64_t maximum = available >= 256 * 1024 ? (packsLhs ? 256 : 512) : 128;
    depthStep =
        minsi(depth, roundUp(divideUp(depth, divideUp(depth, maximum)), Bf16Rhs::depthUnit));
    while (bytes() > available && cut()) {
    }
  }

  void shareAmong(int threads) {
    const auto lhs = packsLhs ? Gemm::Access::Built : Gemm::Access::AlongDepth;
    splitForThreads({.batches = batches,
                     .rows = rows.size,
                     .columns = columns.size,
                     .depth = depth,
                     .lhs = lhs},
                    threads, rows, columns);
  }
};

template <typename Out>
struct Task {
  const Blocking &blocking;
  int64_t batch;
  Range rows;
  Range columns;
  float alpha;
  Matrix<const Bf16> lhs;
  Matrix<const Out> addend;
  Matrix<Out> out;

  /// `afterwards` is what this thread will likely read first in its next task.
  void run(const Device &device, const Bf16Rhs &rhs, char *buffer, Runs afterwards) const {
    auto *rhsBuffer = reinterpret_cast<Bf16 *>(buffer);
    auto *lhsBuffer = reinterpret_cast<Bf16 *>(buffer + blocking.rhsBytes());
    const Matrix<float> sums = {
        reinterpret_cast<float *>(buffer + blocking.rhsBytes() + blocking.lhsBytes()),
        blocking.paddedColumns()};

    for (int64_t k = 0; k < blocking.depth && !device.isAbandoned(); k += blocking.depthStep) {
      const Range depth = blocking.stepAt(k);
      const Range next = blocking.stepAt(depth.end());
      const Runs upcoming = next.size > 0 ? rhs.source(batch, next, columns) : afterwards;
      const PairPanels right = PairPanels::dense(rhsBuffer, depth.size, columns.size);
      rhs.build(batch, depth, columns, right);
      if (!blocking.packsLhs) {
        multiply({0, rows.size}, depth, {&lhs(rows.begin, k), lhs.rowStride}, right, sums, upcoming,
                 {});
        continue;
      }
      const PairPanels left = {lhsBuffer, lhsPanelRows, roundUp(depth.size, 2) * lhsPanelRows};
      packPairs(lhs.from(rows.begin, k).transposed(), depth.size, rows.size, left);
      const Runs upcomingLhs =
          next.size > 0 ? Runs::of(lhs.from(rows.begin, next.begin), rows.size, next.size) : Runs{};
      const int64_t panels = divideUp(rows.size, lhsPanelRows);
      for (int64_t panel = 0, row = 0; panel < panels; ++panel, row += lhsPanelRows)
        multiply({row, minsi(lhsPanelRows, rows.size - row)}, depth,
                 PairRows::transposing(left.from(0, row)), right, sums,
                 upcoming.share(panel, panels), upcomingLhs.share(panel, panels));
    }
  }

  /// `part` counts from the task's first row.
  void multiply(Range part, Range depth, PairRows left, PairPanels right, Matrix<float> sums,
                Runs upcoming, Runs upcomingLhs) const {
    const Matrix<float> own = blocking.hasSteps() ? sums.from(part.begin, 0) : Matrix<float>{};
    const Matrix<const float> partial = depth.begin > 0 ? own : Matrix<float>{};
    const auto into = [&]<typename T>(Matrix<T> result, int64_t width, float factor,
                                      Matrix<const T> added) {
      multiplyPairs<T>({part.size, width, depth.size, left, right, partial, factor, added, result,
                        upcoming, upcomingLhs});
    };
    const int64_t row = rows.begin + part.begin;
    if (depth.end() < blocking.depth)
      into(own, roundUp(columns.size, lanes), 1, Matrix<const float>{});
    else
      into(out.from(row, columns.begin), columns.size, alpha,
           addend.data != nullptr ? addend.from(row, columns.begin) : addend);
  }
};

} // namespace

template <typename Out>
void multiplyBf16(Device &device, float alpha, const View<const Bf16> &lhs, const Bf16Rhs &rhs,
                  const View<const Out> &addend, const View<Out> &out, Workspace workspace) {
  const int last = out.rank - 1;
  Blocking blocking = {.rows = {out.sizes[last - 1], lhsPanelRows, 1},
                       .columns = {out.sizes[last], pairPanelWidth, 1},
                       .depth = lhs.sizes[last],
                       .packsLhs = matrixAt(lhs, 0).columnStride != 1};
  for (int axis = 0; axis < last - 1; ++axis)
    blocking.batches *= out.sizes[axis];
  const ThreadShares shares(workspace, device.threads());
  blocking.fitIn(minsi<int64_t>(maxBytes, shares.floats() * sizeof(float)));
  splitForPausing(device, blocking.depth, blocking.rows, blocking.columns);
  blocking.shareAmong(device.threads());

  device.forEachTask(blocking.tasks(), [&](int64_t index, int thread) {
    const int64_t batch = blocking.batchOf(index);
    const Task<Out> task = {blocking,
                            batch,
                            blocking.rows[index % blocking.rows.count],
                            blocking.columnsOf(index),
                            alpha,
                            matrixAt(lhs, batch),
                            matrixAt(addend, batch),
                            matrixAt(out, batch)};
    Runs afterwards;
    if (const int64_t next = device.taskAfter(index); next < blocking.tasks())
      afterwards = rhs.source(blocking.batchOf(next), blocking.stepAt(0), blocking.columnsOf(next));
    task.run(device, rhs, reinterpret_cast<char *>(shares.of(thread)), afterwards);
  });
}

BERTH_INSTANTIATE(&multiplyBf16<float>, &multiplyBf16<Bf16>);

} // namespace berth::cpu

#endif
