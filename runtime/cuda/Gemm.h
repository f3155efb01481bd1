// Gemm: products of strided views on cuBLAS, without copies.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/cuda/Device.h"

#include <utility>

namespace berth::cuda {

/// With less, NVIDIA's manual allows cuBLAS to fail.
inline constexpr size_t minimumBlasWorkspace = size_t{16} << 10;
inline constexpr size_t blasAlignment = 256;

/// out = alpha * lhs @ rhs + beta * out, summed in f32, of TF32 factors if the device allows.
/// With a `beta` of 0, `out` is not read.
///
/// The last two axes are the matrices: row- or column-major, and row-major for `out`. The others
/// are batch axes. Products are summed along any on which `out` has a stride of 0.
template <typename Factor, typename Out>
void gemm(Device &device, float alpha, const View<const Factor> &lhs, const View<const Factor> &rhs,
          float beta, const View<Out> &out, Workspace workspace);

template <typename T>
View<T> transposed(View<T> view) {
  std::swap(view.sizes[view.rank - 2], view.sizes[view.rank - 1]);
  std::swap(view.strides[view.rank - 2], view.strides[view.rank - 1]);
  return view;
}

} // namespace berth::cuda
