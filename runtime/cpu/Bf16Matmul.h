// A product of matrices of halves whose right-hand side need not exist as a matrix.

#pragma once

#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/PairBlocks.h"
#include "runtime/cpu/WidenedMatmul.h"

namespace berth::cpu {

class Bf16Rhs {
public:
  /// Blocks begin at multiples of this in depth, and of `pairPanelWidth` in columns.
  static constexpr int64_t depthUnit = 64;

  /// Fills `out` with a block, as `packPairs` would. Threads call it side by side.
  virtual void build(int64_t batch, Range depth, Range columns, PairPanels out) const = 0;
  /// The memory that `build` will read.
  virtual Runs source(int64_t batch, Range depth, Range columns) const = 0;

protected:
  ~Bf16Rhs() = default;
};

/// As the routine `matmul`. Each thread needs 64 KiB of the workspace, and uses up to 576 KiB.
/// The bits of the result depend on neither the workspace nor the number of threads.
template <typename Out>
void multiplyBf16(Device &device, float alpha, const runtime::View<const Bf16> &lhs,
                  const Bf16Rhs &rhs, const runtime::View<const Out> &addend,
                  const runtime::View<Out> &out, runtime::Workspace workspace);

/// `rhs` is both a `Bf16Rhs` and a `WidenedRhs`.
template <typename Half, typename Out>
void multiplyHalves(Device &device, float alpha, const runtime::View<const Half> &lhs,
                    const auto &rhs, const runtime::View<const Out> &addend,
                    const runtime::View<Out> &out, runtime::Workspace workspace) {
  if constexpr (Widened<Half>)
    multiplyWidened(device, alpha, lhs, rhs, addend, out, workspace);
  else
    multiplyBf16(device, alpha, lhs, rhs, addend, out, workspace);
}

} // namespace berth::cpu
