// What generated loops need in order to vectorize without fast-math.

#pragma once

#include "runtime/abi/Math.h"

#include <cstddef>

// BERTH_SIMD goes before an inner loop whose iterations are independent. BERTH_SHORT_SIMD is for
// one so short that Clang would unroll it first, forget that, and vectorize the loop around it
// instead. BERTH_INTERLEAVED_SIMD works on four vectors at once, for a body that is mostly one long
// chain of instructions.
#if defined(__clang__)

// A loop that cannot be vectorized is still correct.
#pragma clang diagnostic ignored "-Wpass-failed"
#ifdef __AVX512F__
#define BERTH_SIMD _Pragma("clang loop vectorize(assume_safety) vectorize_width(16)")
#define BERTH_INTERLEAVED_SIMD                                                                     \
  _Pragma("clang loop vectorize(assume_safety) vectorize_width(16) interleave_count(4)")
#else
#define BERTH_SIMD _Pragma("clang loop vectorize(assume_safety)")
#define BERTH_INTERLEAVED_SIMD BERTH_SIMD
#endif
#define BERTH_SHORT_SIMD _Pragma("clang loop vectorize(assume_safety) unroll(disable)")

#else

#define BERTH_SIMD _Pragma("GCC ivdep")
#define BERTH_SHORT_SIMD BERTH_SIMD
#define BERTH_INTERLEAVED_SIMD BERTH_SIMD

#endif

namespace berth::cpu {

/// Asks for `count` elements from `data[offset]` on, which need not exist.
template <typename T>
BERTH_INLINE void prefetchRun(const T *data, int64_t offset, int64_t count) {
  constexpr size_t lineBytes = 64;
  const uintptr_t first = reinterpret_cast<uintptr_t>(data) + (offset * sizeof(T));
  for (size_t byte = 0; byte < count * sizeof(T); byte += lineBytes)
    __builtin_prefetch(reinterpret_cast<const void *>(first + byte));
}

/// Combines the first `Count` partial results as a balanced tree, overwriting them.
template <typename T, size_t N, typename Combine, size_t Count = N>
BERTH_INLINE T fold(T (&partials)[N], Combine combine) {
  static_assert((N & (N - 1)) == 0, "the tree needs a power of two");
  if constexpr (Count == 1) {
    return partials[0];
  } else {
    for (size_t i = 0; i < Count / 2; ++i)
      partials[i] = combine(partials[i], partials[i + Count / 2]);
    return fold<T, N, Combine, Count / 2>(partials, combine);
  }
}

} // namespace berth::cpu
