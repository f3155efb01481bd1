// A product of matrices of halves whose right-hand side need not exist as a matrix.

#pragma once

#include "runtime/cpu/Gemm.h"
#include "runtime/cpu/HalfVector.h"

namespace berth::cpu {

class WidenedRhs {
public:
  /// A block as floats, in a `buffer` with the room that `packPanels` needs. Ranges begin at
  /// multiples of `lanes`. Threads call it side by side.
  virtual Panels build(int64_t batch, Range depth, Range columns, float *buffer) const = 0;
  /// The memory that `build` will read.
  virtual Runs source(int64_t batch, Range depth, Range columns) const = 0;

protected:
  ~WidenedRhs() = default;
};

/// As the routine `matmul`. Each thread needs 64 KiB of the workspace.
template <typename Half, typename Out>
void multiplyWidened(Device &device, float alpha, const runtime::View<const Half> &lhs,
                     const WidenedRhs &rhs, const runtime::View<const Out> &addend,
                     const runtime::View<Out> &out, runtime::Workspace workspace);

} // namespace berth::cpu
