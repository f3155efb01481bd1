// Everything that generated CPU code uses. The routines are specified in runtime/abi/Routines.h.

#pragma once

#include "runtime/abi/Bf16.h"     // IWYU pragma: export
#include "runtime/abi/Math.h"     // IWYU pragma: export
#include "runtime/abi/Routines.h" // IWYU pragma: export
#include "runtime/abi/View.h"     // IWYU pragma: export
#include "runtime/abi/cpu/Simd.h" // IWYU pragma: export

namespace berth::runtime {
class Device;
} // namespace berth::runtime

namespace berth::cpu {

// Its definition would bring more of the standard library than a file of kernels takes to compile.
class Device;
Device &deviceOf(runtime::Device &device);

using RangeBody = void (*)(const void *context, int64_t begin, int64_t end);
void forEachRange(Device &device, int64_t count, int64_t grain, const void *context,
                  RangeBody body);

/// Calls `body(begin, end)` on ranges that cover [0, count), each beginning at a multiple of
/// `grain`. The ranges depend only on the arguments and the count of threads. Bodies may not nest.
template <typename Body>
void parallelFor(runtime::Device &device, int64_t count, int64_t grain, const Body &body) {
  // Going through a pointer even for one range keeps a single copy of the body in the program.
  forEachRange(deviceOf(device), count, grain, &body,
               [](const void *context, int64_t begin, int64_t end) {
                 (*static_cast<const Body *>(context))(begin, end);
               });
}

using runtime::View;
using runtime::Workspace;

void matmul(Device &device, const runtime::Matmul &settings, const View<const float> &lhs,
            const View<const float> &rhs, const View<const float> &addend, const View<float> &out,
            Workspace workspace);

/// `Out` is Bf16 or float.
template <typename Out>
void matmul(Device &device, const runtime::Matmul &settings, const View<const Bf16> &lhs,
            const View<const Bf16> &rhs, const View<const Out> &addend, const View<Out> &out,
            Workspace workspace);

/// `Element` is float or Bf16, and `Mask` is bool or float.
template <typename Element, typename Mask>
void attention(Device &device, const runtime::Attention &settings, const View<const Element> &query,
               const View<const Element> &key, const View<const Element> &value,
               const View<const Mask> &mask, const View<const int64_t> &seeds,
               const View<Element> &out, const View<float> &logSumExp, Workspace workspace);

template <typename Element, typename Mask>
void attentionBackward(Device &device, const runtime::Attention &settings,
                       const View<const Element> &query, const View<const Element> &key,
                       const View<const Element> &value, const View<const Mask> &mask,
                       const View<const int64_t> &seeds, const View<const Element> &out,
                       const View<const float> &logSumExp, const View<const Element> &dOut,
                       const View<Element> &dQuery, const View<float> &dKey,
                       const View<float> &dValue, Workspace workspace);

/// Takes the types and the workspace that `matmul` does.
template <typename Factor, typename Out>
void quantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                     const View<const Factor> &lhs, const View<const int8_t> &codes,
                     const View<const float> &scales, const View<const Out> &addend,
                     const View<Out> &out, Workspace workspace);

/// Each thread needs 64 KiB of a convolution's workspace.
void convolution(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<const float> &weight, const View<const float> &addend,
                 const View<float> &out, Workspace workspace);
void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const float> &dOut, const View<const float> &weight,
                              const View<const float> &addend, const View<float> &dInput,
                              Workspace workspace);
void convolutionWeightGradient(Device &device, const runtime::Window &window,
                               const View<const float> &input, const View<const float> &dOut,
                               const View<const float> &addend, const View<float> &dWeight,
                               Workspace workspace);

void maxPool(Device &device, const runtime::Window &window, const View<const float> &input,
             const View<float> &out, const View<int8_t> &winners, Workspace workspace);
void maxPoolBackward(Device &device, const runtime::Window &window, const View<const float> &dOut,
                     const View<const int8_t> &winners, const View<float> &dInput,
                     Workspace workspace);
void averagePool(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<float> &out, Workspace workspace);
void averagePoolBackward(Device &device, const runtime::Window &window,
                         const View<const float> &dOut, const View<float> &dInput,
                         Workspace workspace);

/// `T` is float, double or int64_t, or Bf16 for `scatterAdd`.
template <typename T>
void scatterAdd(Device &device, const runtime::ScatterAdd &settings, const View<const T> &base,
                const View<const int64_t> &indices, const View<const T> &updates,
                const View<T> &out, Workspace workspace);

template <typename T>
void cumsum(Device &device, const runtime::Cumsum &settings, const View<const T> &input,
            const View<T> &out, Workspace workspace);

void checkIndex(Device &device, const runtime::CheckIndex &settings,
                const View<const int64_t> &indices, Workspace workspace);

} // namespace berth::cpu
