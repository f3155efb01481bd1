// The GPUs that plans are rated for, with the peak rates of NVIDIA's data sheets, without sparsity.

#pragma once

#include <cstdint>

namespace berth {

struct Gpu {
  const char *name;
  double multiprocessors;
  /// FLOPs a second. A type that the tensor cores lack has the rate of f32.
  double f32, tf32, bf16;
  double bytesPerSecond;
};

/// The one that stands for a compute capability, which is 90 for sm_90.
constexpr Gpu gpuOf(int64_t capability) {
  if (capability < 80)
    return {"T4", 40, 8.1e12, 8.1e12, 8.1e12, 320e9};
  if (capability == 80)
    return {"A100", 108, 19.5e12, 156e12, 312e12, 2039e9};
  if (capability < 90 || capability >= 120)
    return {"L4", 58, 30.3e12, 60e12, 121e12, 300e9};
  return {"H100", 132, 67e12, 494e12, 989e12, 3350e9};
}

} // namespace berth
