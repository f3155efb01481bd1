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

protected:
  ~Bf16Rhs() = default;
};

/// As the routine `matmul`. Each thread needs 64 KiB of the workspace, and uses up to 576 KiB.
/// The bits of the result depend on neither the workspace nor the number of threads.
template <typename Out>
void multiplyBf16(Device &device, float alpha, const runtime::View<const Bf16> &lhs,
                  const Bf16Rhs &rhs, const runtime::View<const Out> &addend,
                  const runtime::View<Out> &out, runtime::Workspace workspace);

/// Rounds `count` rows of one vector of floats, and puts them at (k, j).
BERTH_INLINE void storeSquare(PairPanels out, int64_t k, int64_t j, const Vector (&square)[lanes],
                              int64_t count) {
  Bf16 *first = out.at(k, j);
  BERTH_UNROLL
  for (int i = 0; i < lanes; i += 2)
    if (i < count)
      storePairs(first + (i * out.width),
                 roundToPairs(square[i], i + 1 < count ? square[i + 1] : Vector{}));
}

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
