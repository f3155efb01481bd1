// matmul: a product whose operands are matrices in memory. On floats it is a Gemm, unless it is
// narrow.

#include "runtime/cpu/Bf16Matmul.h"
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

/// A matrix in memory, as a factor of the type `Half`. Floats are rounded.
template <typename Half, typename Stored>
class StoredRhs final : public Bf16Rhs, public WidenedRhs {
public:
  explicit StoredRhs(const View<const Stored> &view) : view(view) {}

  void build(int64_t batch, Range depth, Range columns, PairPanels out) const override {
    if constexpr (Widened<Half>)
      __builtin_unreachable();
    else
      packPairs(blockAt(batch, depth, columns), depth.size, columns.size, out);
  }

  Panels build(int64_t batch, Range depth, Range columns, float *buffer) const override {
    const Matrix<const Stored> block = blockAt(batch, depth, columns);
    if constexpr (std::is_same_v<Stored, float>)
      return packRounded<Half>(block, depth.size, columns.size, buffer);
    else
      return packPanels(block, depth.size, columns.size, buffer);
  }

  Runs source(int64_t batch, Range depth, Range columns) const override {
    return Runs::of(blockAt(batch, depth, columns), depth.size, columns.size);
  }

private:
  Matrix<const Stored> blockAt(int64_t batch, Range depth, Range columns) const {
    return matrixAt(view, batch).from(depth.begin, columns.begin);
  }

  const View<const Stored> &view;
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

template <typename Half, typename Out>
void matmul(Device &device, const runtime::Matmul &settings, const View<const Half> &lhs,
            const View<const Half> &rhs, const View<const Out> &addend, const View<Out> &out,
            Workspace workspace) {
  multiplyHalves(device, static_cast<float>(settings.alpha), lhs, StoredRhs<Half, Half>(rhs),
                 addend, out, workspace);
}

template <typename Half, typename Out>
void roundingMatmul(Device &device, const runtime::Matmul &settings, const View<const Half> &lhs,
                    const View<const float> &rhs, const View<const Out> &addend,
                    const View<Out> &out, Workspace workspace) {
  multiplyHalves(device, static_cast<float>(settings.alpha), lhs, StoredRhs<Half, float>(rhs),
                 addend, out, workspace);
}

BERTH_INSTANTIATE(&matmul<Bf16, float>, &matmul<Bf16, Bf16>, &matmul<F16, float>, &matmul<F16, F16>,
                  &roundingMatmul<Bf16, float>, &roundingMatmul<Bf16, Bf16>,
                  &roundingMatmul<F16, float>, &roundingMatmul<F16, F16>);

} // namespace berth::cpu
