// matmul on halves that the CPU cannot multiply into f32 sums.
//
// Blocks of both factors are widened as they are packed, for the tile of floats. A task owns a
// rectangle of the result, whose sums stay in its workspace until they are rounded.

#include "runtime/cpu/WidenedMatmul.h"

namespace berth::cpu {
namespace {

using math::minsi;

constexpr int64_t lhsRows = Gemm::builtRows;
/// The same in any workspace, so that the bits of the result are.
constexpr int64_t depthStep = 128;

template <typename Out>
void finish(Matrix<float> sums, Range rows, Range columns, Matrix<const Out> addend,
            Matrix<Out> out) {
  for (int64_t i = 0; i < rows.size; ++i) {
    float *own = &sums(i, 0);
    if (addend.data != nullptr) {
      const Out *added = &addend(rows.begin + i, columns.begin);
      for (int64_t j = 0; j < columns.size; ++j)
        own[j] += widen(added[j * addend.columnStride]);
    }
    Out *row = &out(rows.begin + i, columns.begin);
    for (int64_t j = 0; j < columns.size; ++j)
      row[j] = narrow<Out>(own[j]);
  }
}

} // namespace

template <typename Half, typename Out>
void multiplyWidened(Device &device, float alpha, const View<const Half> &lhs,
                     const WidenedRhs &rhs, const View<const Out> &addend, const View<Out> &out,
                     Workspace workspace) {
  const int last = out.rank - 1;
  Gemm::Problem problem = {
      .rows = out.sizes[last - 1], .columns = out.sizes[last], .depth = lhs.sizes[last]};
  for (int axis = 0; axis < last - 1; ++axis)
    problem.batches *= out.sizes[axis];

  const ThreadShares shares(workspace, device.threads());
  const bool isRoomy = shares.floats() >= 64 * 1024;
  const int64_t width = isRoomy ? 192 : 64;
  const int64_t packedFloats = depthStep * (width + lhsRows);
  Split rows = Split::atMost(problem.rows, tileRows, (shares.floats() - packedFloats) / width);
  Split columns = Split::atMost(problem.columns, panelWidth, width);
  splitForPausing(device, problem.depth, rows, columns);
  splitForThreads(problem, device.threads(), rows, columns);

  const int64_t tasksPerBatch = rows.count * columns.count;
  device.forEachTask(problem.batches * tasksPerBatch, [&](int64_t task, int thread) {
    const int64_t batch = task / tasksPerBatch;
    const Range down = rows[task % rows.count];
    const Range across = columns[task % tasksPerBatch / rows.count];
    const Matrix<float> left = {shares.of(thread) + (depthStep * width), depthStep};
    const Matrix<float> sums = {shares.of(thread) + packedFloats, width};
    for (int64_t k = 0; k < problem.depth && !device.isAbandoned(); k += depthStep) {
      const Range depth = {k, minsi(depthStep, problem.depth - k)};
      const Panels right = rhs.build(batch, depth, across, shares.of(thread));
      for (int64_t row = 0; row < down.size; row += lhsRows) {
        const int64_t count = minsi(lhsRows, down.size - row);
        const Matrix<float> own = sums.from(row, 0);
        copyPadded(matrixAt(lhs, batch).from(down.begin + row, k), count, depth.size, left);
        BlockProduct block = {
            count, across.size, depth.size, left, right, alpha, k > 0 ? own : Matrix<float>{}, own};
        if (depth.end() == problem.depth)
          block.upcoming = Runs::of(matrixAt(out, batch).from(down.begin + row, across.begin),
                                    count, across.size);
        else if (row + count == down.size)
          block.upcoming = rhs.source(
              batch, {depth.end(), minsi(depthStep, problem.depth - depth.end())}, across);
        multiply(block);
      }
    }
    finish(sums, down, across, matrixAt(addend, batch), matrixAt(out, batch));
  });
}

BERTH_INSTANTIATE(&multiplyWidened<F16, float>, &multiplyWidened<F16, F16>,
                  &multiplyWidened<Bf16, float>, &multiplyWidened<Bf16, Bf16>);

} // namespace berth::cpu
