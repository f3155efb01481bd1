// matmul: a Gemm whose operands are matrices in memory, unless the product is narrow.

#include "runtime/cpu/Device.h"
#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/NarrowProduct.h"

namespace berth::cpu {
namespace {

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

    if (matrixAt(lhs, 0).columnStride == 1)
      problem.lhs = Access::AlongDepth;
  }

  Problem problem;

private:
  Matrix<const float> lhsBlock(int64_t batch, Range rows, Range depth,
                               float *buffer) const override {
    const Matrix<const float> block = matrixAt(lhs, batch).from(rows.begin, depth.begin);
    if (problem.lhs != Access::Built)
      return block;
    const Matrix<float> packed = {buffer, roundUp(depth.size, lanes)};
    copyPadded(block, rows.size, depth.size, packed);
    return packed;
  }

  Panels rhsBlock(int64_t batch, Range depth, Range columns, float *buffer) const override {
    return packPanels(matrixAt(rhs, batch).from(depth.begin, columns.begin), depth.size,
                      columns.size, buffer);
  }

  Runs lhsSource(int64_t batch, Range rows, Range depth) const override {
    if (problem.lhs != Access::Built)
      return {};
    return Runs::of(matrixAt(lhs, batch).from(rows.begin, depth.begin), rows.size, depth.size);
  }

  Runs rhsSource(int64_t batch, Range depth, Range columns) const override {
    return Runs::of(matrixAt(rhs, batch).from(depth.begin, columns.begin), depth.size,
                    columns.size);
  }

  Matrix<const float> addendMatrix(int64_t batch) const override { return matrixAt(addend, batch); }

  Matrix<float> outMatrix(int64_t batch) const override { return matrixAt(out, batch); }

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
    return NarrowProduct(problem, matrixAt(lhs, batch), matrixAt(rhs, batch),
                         matrixAt(addend, batch), matrixAt(out, batch));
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
