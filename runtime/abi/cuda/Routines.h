// The CUDA target's routines. They queue work on the device's stream and return; a failure goes to
// `Device::fail`.
//
// The workspace of `matmul` goes to cuBLAS, and must hold 16 KiB. That of other products is
// cuDNN's, or else an eighth (at least 16 KiB) goes to cuBLAS, and the rest holds what fits of:
//
//   attention        rows of scores, of which one is enough; for backward each takes twice the room
//   quantizedMatmul  the weight's columns, of which eight are enough
//   convolution      windows of the image in f32, after room for the weight in f32

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/Routines.h"
#include "runtime/abi/cuda/Device.h"

namespace berth::cuda {
#include "runtime/abi/Routines.inc"
} // namespace berth::cuda
