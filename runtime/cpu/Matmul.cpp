// matmul: a Gemm whose operands are matrices in memory, unless the product is narrow.

#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/Kernels.h"
#include "runtime/cpu/NarrowProduct.h"

namespace berth::cpu {
namespace {

/// The matrix at a row-major position among the leading axes.
template <typename T>
Matrix<T> matrixOf(const View<T> &view, int64_t batch) {
  T *data = view.data;
  for (int axis = view.rank - 3; axis >= 0; batch /= view.sizes[axis--])
    data += batch % view.sizes[axis] * view.strides[axis];
  const int last = view.rank - 1;
  return {data, view.strides[last - 1], view.sizes[last] == 1 ? 1 : view.strides[last]};
}

class Matmul final : public Gemm {
public:
  Matmul(float alpha, const View<const float> &lhs, const View<const float> &rhs,
         const View<const float> &addend, const View<float> &out)
      : lhs(lhs), rhs(rhs), addend(addend), out(out) {
    const int last = out.rank - 1;
    problem = {.rows = out.sizes[last - 1],
               .columns = out.sizes[last],
               .depth = lhs.sizes[last],
               .alpha = alpha};
    for (int axis = 0; axis < last - 1; ++axis)
      problem.batches *= out.sizes[axis];

    if (matrixOf(lhs, 0).columnStride == 1)
      problem.lhs = Access::AlongDepth;
  }

  Problem problem;

private:
  Matrix<const float> lhsBlock(int64_t batch, Range rows, Range depth,
                               float *buffer) const override {
    const Matrix<const float> block = matrixOf(lhs, batch).from(rows.begin, depth.begin);
    if (problem.lhs != Access::Built)
      return block;
    const Matrix<float> packed = {buffer, roundUp(depth.size, lanes)};
    copyPadded(block, rows.size, depth.size, packed);
    return packed;
  }

  Panels rhsBlock(int64_t batch, Range depth, Range columns, float *buffer) const override {
    return packPanels(matrixOf(rhs, batch).from(depth.begin, columns.begin), depth.size,
                      columns.size, buffer);
  }

  Runs lhsSource(int64_t batch, Range rows, Range depth) const override {
    if (problem.lhs != Access::Built)
      return {};
    return Runs::of(matrixOf(lhs, batch).from(rows.begin, depth.begin), rows.size, depth.size);
  }

  Runs rhsSource(int64_t batch, Range depth, Range columns) const override {
    return Runs::of(matrixOf(rhs, batch).from(depth.begin, columns.begin), depth.size,
                    columns.size);
  }

  Matrix<const float> addendMatrix(int64_t batch) const override {
    return addend.data != nullptr ? matrixOf(addend, batch) : Matrix<const float>{};
  }

  Matrix<float> outMatrix(int64_t batch) const override { return matrixOf(out, batch); }

  const View<const float> &lhs;
  const View<const float> &rhs;
  const View<const float> &addend;
  const View<float> &out;
};

} // namespace

void matmul(Device &device, const runtime::Matmul &settings, const View<const float> &lhs,
            const View<const float> &rhs, const View<const float> &addend, const View<float> &out,
            Workspace workspace) {
  const Matmul product(static_cast<float>(settings.alpha), lhs, rhs, addend, out);
  const Gemm::Problem &problem = product.problem;
  const auto narrowAt = [&](int64_t batch) {
    return NarrowProduct(problem, matrixOf(lhs, batch), matrixOf(rhs, batch),
                         addend.data != nullptr ? matrixOf(addend, batch) : Matrix<const float>{},
                         matrixOf(out, batch));
  };
  const NarrowProduct first = narrowAt(0);
  if (!first.isWorthwhile())
    return product.run(device, problem, workspace);

  const ThreadShares shares(workspace, device.threads());
  const Split pieces = first.split(problem.batches, device.threads());
  device.forEachTask(problem.batches * pieces.count, [&](int64_t task, int thread) {
    narrowAt(task / pieces.count).run(pieces[task % pieces.count], shares.of(thread));
  });
}

} // namespace berth::cpu
