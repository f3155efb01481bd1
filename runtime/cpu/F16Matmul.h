// A product of f16 matrices whose right-hand side need not exist as a matrix.

#pragma once

#include "runtime/cpu/Gemm.h"

namespace berth::cpu {

class F16Rhs {
public:
  /// A block as floats, in a `buffer` with the room that `packPanels` needs. Ranges begin at
  /// multiples of `lanes`. Threads call it side by side.
  virtual Panels build(int64_t batch, Range depth, Range columns, float *buffer) const = 0;

protected:
  ~F16Rhs() = default;
};

/// As the routine `matmul`. Each thread needs 64 KiB of the workspace.
template <typename Out>
void multiplyF16(Device &device, float alpha, const runtime::View<const F16> &lhs,
                 const F16Rhs &rhs, const runtime::View<const Out> &addend,
                 const runtime::View<Out> &out, runtime::Workspace workspace);

} // namespace berth::cpu
