// Vector: one register of floats. All that the routines know of instruction sets is here.

#pragma once

#include "runtime/abi/Math.h"

#include <cstdint>
#include <utility>

#if defined(__AVX512F__) || (defined(__AVX2__) && defined(__FMA__))
#include <immintrin.h>
#define BERTH_X86_VECTORS
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

/// Goes before a loop over registers, which must be unrolled for them to stay registers.
#define BERTH_UNROLL _Pragma("GCC unroll 16")
#define BERTH_NO_UNROLL _Pragma("GCC unroll 1")

namespace berth::cpu {

#if defined(__AVX512F__)
inline constexpr int lanes = 16;
inline constexpr int vectorRegisters = 32;
#elif defined(BERTH_X86_VECTORS)
inline constexpr int lanes = 8;
inline constexpr int vectorRegisters = 16;
#elif defined(__aarch64__)
inline constexpr int lanes = 4;
inline constexpr int vectorRegisters = 32;
#else
inline constexpr int lanes = 4;
inline constexpr int vectorRegisters = 16;
#endif

using Vector [[gnu::vector_size(lanes * sizeof(float))]] = float;
using IntVector [[gnu::vector_size(lanes * sizeof(int32_t))]] = int32_t;

BERTH_INLINE Vector broadcast(float x) { return x - Vector{}; }

BERTH_INLINE Vector load(const float *source) {
  Vector x;
  __builtin_memcpy(&x, source, sizeof x);
  return x;
}

BERTH_INLINE void store(float *destination, Vector x) {
  __builtin_memcpy(destination, &x, sizeof x);
}

// `loadFirst` and `storeFirst` touch only `count` floats, from 1 to `lanes`. The rest load as zero.
// `packSigns` gives a bit for each lane, set if it is negative.
#if defined(__AVX512F__)

BERTH_INLINE Vector mulAdd(Vector a, Vector b, Vector c) { return _mm512_fmadd_ps(a, b, c); }
BERTH_INLINE uint32_t packSigns(IntVector x) {
  return _mm512_cmplt_epi32_mask(__builtin_bit_cast(__m512i, x), __m512i{});
}
BERTH_INLINE __mmask16 firstLanes(int64_t count) { return (1U << count) - 1; }
BERTH_INLINE Vector loadFirst(const float *source, int64_t count) {
  return _mm512_maskz_loadu_ps(firstLanes(count), source);
}
BERTH_INLINE void storeFirst(float *destination, Vector x, int64_t count) {
  _mm512_mask_storeu_ps(destination, firstLanes(count), x);
}

#elif defined(BERTH_X86_VECTORS)

BERTH_INLINE Vector mulAdd(Vector a, Vector b, Vector c) { return _mm256_fmadd_ps(a, b, c); }
BERTH_INLINE uint32_t packSigns(IntVector x) {
  return _mm256_movemask_ps(__builtin_bit_cast(__m256, x));
}
BERTH_INLINE __m256i firstLanes(int64_t count) {
  return __builtin_bit_cast(__m256i,
                            IntVector{0, 1, 2, 3, 4, 5, 6, 7} < static_cast<int32_t>(count));
}
// Masked moves are slow on some CPUs, so whole vectors avoid them.
BERTH_INLINE Vector loadFirst(const float *source, int64_t count) {
  return count == lanes ? load(source) : Vector(_mm256_maskload_ps(source, firstLanes(count)));
}
BERTH_INLINE void storeFirst(float *destination, Vector x, int64_t count) {
  count == lanes ? store(destination, x) : _mm256_maskstore_ps(destination, firstLanes(count), x);
}

#else

#ifdef __aarch64__
BERTH_INLINE Vector mulAdd(Vector a, Vector b, Vector c) { return vfmaq_f32(c, a, b); }
#else
BERTH_INLINE Vector mulAdd(Vector a, Vector b, Vector c) { return (a * b) + c; }
#endif
BERTH_INLINE uint32_t packSigns(IntVector x) {
  const IntVector bits = (x < 0) & IntVector{1, 2, 4, 8};
  return bits[0] | bits[1] | bits[2] | bits[3];
}
BERTH_INLINE Vector loadFirst(const float *source, int64_t count) {
  if (count == lanes)
    return load(source);
  return Vector{source[0], count > 1 ? source[1] : 0, count > 2 ? source[2] : 0, 0};
}
BERTH_INLINE void storeFirst(float *destination, Vector x, int64_t count) {
  if (count == lanes)
    return store(destination, x);
  BERTH_UNROLL
  for (int lane = 0; lane < lanes - 1; ++lane)
    if (lane < count)
      destination[lane] = x[lane];
}

#endif

/// The element of the table that the low four bits of each lane number.
BERTH_INLINE Vector lookUp(const float (&table)[16], IntVector numbers) {
#if defined(__AVX512F__)
  return _mm512_maskz_permutexvar_ps(firstLanes(lanes), __builtin_bit_cast(__m512i, numbers),
                                     load(table));
#elif defined(BERTH_X86_VECTORS)
  const auto indices = __builtin_bit_cast(__m256i, numbers);
  const Vector low = _mm256_permutevar8x32_ps(load(table), indices);
  const Vector high = _mm256_permutevar8x32_ps(load(table + lanes), indices);
  return (numbers & lanes) != 0 ? high : low;
#else
  numbers &= 15;
  return Vector{table[numbers[0]], table[numbers[1]], table[numbers[2]], table[numbers[3]]};
#endif
}

namespace detail {
/// Swaps the upper `Run` lanes of each pair of runs in `a` with the lower ones in `b`.
template <int Run, int... Lane>
BERTH_INLINE void swapRuns(Vector &a, Vector &b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  const Vector low = __builtin_shufflevector(a, b, ((Lane & Run) ? lanes + Lane - Run : Lane)...);
  b = __builtin_shufflevector(a, b, ((Lane & Run) ? lanes + Lane : Lane + Run)...);
#else
  const Vector low =
      __builtin_shuffle(a, b, IntVector{(Lane & Run) ? lanes + Lane - Run : Lane...});
  b = __builtin_shuffle(a, b, IntVector{(Lane & Run) ? lanes + Lane : Lane + Run...});
#endif
  a = low;
}
} // namespace detail

/// Transposes a square by swapping ever smaller blocks across the diagonal.
template <int Run = lanes / 2>
BERTH_INLINE void transpose(Vector (&rows)[lanes]) {
  BERTH_UNROLL
  for (int row = 0; row < lanes; ++row)
    if ((row & Run) == 0)
      detail::swapRuns<Run>(rows[row], rows[row | Run], std::make_integer_sequence<int, lanes>());
  if constexpr (Run > 1)
    transpose<Run / 2>(rows);
}

/// Gives each lane the sum of the row with that number, and overwrites the rows.
template <int Run = lanes / 2>
BERTH_INLINE Vector sumEach(Vector (&rows)[lanes]) {
  BERTH_UNROLL
  for (int row = 0; row < Run; ++row) {
    detail::swapRuns<Run>(rows[row], rows[row + Run], std::make_integer_sequence<int, lanes>());
    rows[row] += rows[row + Run];
  }
  if constexpr (Run > 1)
    return sumEach<Run / 2>(rows);
  return rows[0];
}

} // namespace berth::cpu

#undef BERTH_X86_VECTORS
