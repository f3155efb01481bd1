// Words CUDA's failures, with the cause and the cure where they can be known.

#pragma once

#include "runtime/abi/Status.h"

#include <cuda_runtime.h>

namespace berth::cuda {

runtime::Status statusOf(cudaError_t error, const char *function);

/// Tells apart the three ways of having no GPU, since each has its own cure.
runtime::Status findGpu();

/// Adds how much memory the current GPU has free, if `status` says that it ran out.
runtime::Status withFreeMemory(const runtime::Status &status);

inline double mebibytes(size_t bytes) { return static_cast<double>(bytes) / (1 << 20); }

} // namespace berth::cuda

/// Calls a function of the CUDA runtime, and returns from the caller if it fails.
#define BERTH_TRY_CUDA(function, ...)                                                              \
  BERTH_TRY(::berth::cuda::statusOf(function(__VA_ARGS__), #function))
