// Pack: four neighbouring elements, which a thread moves with one instruction for each 16 bytes.

#pragma once

#include <cuda_runtime.h>

#include <cstdint>

/// A pack stays in registers only if the loop over its parts is unrolled.
#ifdef __CUDACC__
#define BERTH_PRAGMA(text) _Pragma(#text)
#define BERTH_UNROLL BERTH_PRAGMA(unroll)
#define BERTH_UNROLL_BY(turns) BERTH_PRAGMA(unroll turns)
#else
#define BERTH_UNROLL
#define BERTH_UNROLL_BY(turns)
#endif

namespace berth::cuda {

inline constexpr int partsPerPack = 4;

template <typename T>
struct alignas(sizeof(T) < 4 ? partsPerPack * sizeof(T) : 16) Pack {
  T parts[partsPerPack];
};

template <typename T>
bool startsPack(const T *first) {
  return reinterpret_cast<uintptr_t>(first) % alignof(Pack<T>) == 0;
}

/// Every access goes through this reference, where the simulator checks the alignment.
template <typename Packed, typename T>
__device__ __forceinline__ Packed &packAt(T *first) {
  return *reinterpret_cast<Packed *>(first);
}

/// Zeros, without reading, if it is not `wanted`.
template <typename T>
__device__ __forceinline__ Pack<T> loadPack(const T *first, bool wanted = true) {
  Pack<T> pack = {};
  if (wanted)
    pack = packAt<const Pack<T>>(first);
  return pack;
}

template <typename T>
__device__ __forceinline__ void storePack(T *first, const Pack<T> &pack) {
  packAt<Pack<T>>(first) = pack;
}

} // namespace berth::cuda
