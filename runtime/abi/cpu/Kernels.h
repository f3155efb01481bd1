// Everything that generated CPU code uses. The routines are specified in runtime/abi/Routines.h.

#pragma once

#include "runtime/abi/Halves.h"   // IWYU pragma: export
#include "runtime/abi/Math.h"     // IWYU pragma: export
#include "runtime/abi/Routines.h" // IWYU pragma: export
#include "runtime/abi/Sizes.h"    // IWYU pragma: export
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

// For a convolution, each thread needs 64 KiB of the workspace.
#include "runtime/abi/Routines.inc"

} // namespace berth::cpu
