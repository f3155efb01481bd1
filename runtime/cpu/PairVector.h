// Vectors of bf16. Dot-product instructions take them in pairs, one pair to the lane of a float.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/cpu/Vector.h"

#if defined(__AVX512BF16__) && defined(__AVX512VL__)
#define BERTH_DOT_PRODUCTS
#endif

namespace berth::cpu {

/// Each lane holds two neighbours in depth, the first in its lower half.
using PairVector [[gnu::vector_size(lanes * sizeof(uint32_t))]] = uint32_t;

namespace detail {
using HalfVector [[gnu::vector_size(lanes * sizeof(uint16_t))]] = uint16_t;

/// Copies the first `count` of a vector's `Whole` elements.
template <int Whole>
BERTH_INLINE void copyFirst(void *to, const void *from, int64_t count) {
  if (count == Whole)
    __builtin_memcpy(to, from, Whole * sizeof(Bf16));
  else
    __builtin_memcpy(to, from, count * sizeof(Bf16));
}

/// As `roundedToBf16`, but leaves anything in the lower half.
BERTH_INLINE PairVector roundUpperHalves(Vector x) {
  const auto bits = __builtin_bit_cast(PairVector, x);
  return x != x ? 0x7fc00000U + PairVector{} : bits + 0x7fffU + ((bits >> 16) & 1U);
}
} // namespace detail

BERTH_INLINE PairVector loadPairs(const Bf16 *source) {
  PairVector x;
  __builtin_memcpy(&x, source, sizeof x);
  return x;
}

BERTH_INLINE void storePairs(Bf16 *destination, PairVector x) {
  __builtin_memcpy(destination, &x, sizeof x);
}

/// The first `Count` elements at `source`, as the same pair in every lane.
template <int Count>
BERTH_INLINE PairVector broadcastPair(const Bf16 *source) {
  uint32_t pair = 0;
  __builtin_memcpy(&pair, source, Count * sizeof(Bf16));
  return pair + PairVector{};
}

BERTH_INLINE Vector firstOfPairs(PairVector x) { return __builtin_bit_cast(Vector, x << 16); }

// `loadFirstPairs` reads `count` elements, up to two for each lane. `loadSpread` reads up to one
// for each lane, into its lower half. The rest is zero.
#if defined(__AVX512BW__) && defined(__AVX512VL__)

BERTH_INLINE PairVector loadFirstPairs(const Bf16 *source, int64_t count) {
  return __builtin_bit_cast(PairVector, _mm512_maskz_loadu_epi16((1ULL << count) - 1, source));
}
BERTH_INLINE PairVector loadSpread(const Bf16 *source, int64_t count) {
  const __m256i halves = _mm256_maskz_loadu_epi16(firstLanes(count), source);
  return __builtin_bit_cast(PairVector, _mm512_maskz_cvtepu16_epi32(firstLanes(lanes), halves));
}
BERTH_INLINE void storeHalves(Bf16 *destination, detail::HalfVector x, int64_t count) {
  _mm256_mask_storeu_epi16(destination, firstLanes(count), __builtin_bit_cast(__m256i, x));
}

#else

BERTH_INLINE PairVector loadFirstPairs(const Bf16 *source, int64_t count) {
  PairVector x = {};
  detail::copyFirst<2 * lanes>(&x, source, count);
  return x;
}
BERTH_INLINE PairVector loadSpread(const Bf16 *source, int64_t count) {
  detail::HalfVector x = {};
  detail::copyFirst<lanes>(&x, source, count);
  return __builtin_convertvector(x, PairVector);
}
BERTH_INLINE void storeHalves(Bf16 *destination, detail::HalfVector x, int64_t count) {
  detail::copyFirst<lanes>(destination, &x, count);
}

#endif

// `roundToHalves` and `roundToPairs` round to nearest, with ties to even. The instructions for bf16
// take a denormal number for zero.
#ifdef BERTH_DOT_PRODUCTS

BERTH_INLINE Vector dotAdd(PairVector a, PairVector b, Vector sum) {
  return _mm512_dpbf16_ps(sum, __builtin_bit_cast(__m512bh, a), __builtin_bit_cast(__m512bh, b));
}
BERTH_INLINE detail::HalfVector roundToHalves(Vector x) {
  return __builtin_bit_cast(detail::HalfVector, _mm512_cvtneps_pbh(x));
}
/// As for bf16, from floats.
BERTH_INLINE PairVector loadFirstPairs(const float *source, int64_t count) {
  const Vector rest = count > lanes ? loadFirst(source + lanes, count - lanes) : Vector{};
  const Vector first = loadFirst(source, math::minsi<int64_t>(count, lanes));
  return __builtin_bit_cast(PairVector, _mm512_cvtne2ps_pbh(rest, first));
}
BERTH_INLINE PairVector roundToPairs(Vector first, Vector second) {
  using Halves [[gnu::vector_size(sizeof(PairVector))]] = uint16_t;
  constexpr Halves order = {0, 16, 1, 17, 2,  18, 3,  19, 4,  20, 5,  21, 6,  22, 7,  23,
                            8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  const auto both = __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(second, first));
  return __builtin_bit_cast(PairVector,
                            _mm512_permutexvar_epi16(__builtin_bit_cast(__m512i, order), both));
}

#else

BERTH_INLINE detail::HalfVector roundToHalves(Vector x) {
  return __builtin_convertvector(detail::roundUpperHalves(x) >> 16, detail::HalfVector);
}
BERTH_INLINE PairVector roundToPairs(Vector first, Vector second) {
  return (detail::roundUpperHalves(first) >> 16) | (detail::roundUpperHalves(second) & 0xffff0000U);
}

#endif

/// Pairs from `count` elements of each of two rows. A missing `lower` row is zero.
BERTH_INLINE PairVector interleave(const Bf16 *upper, const Bf16 *lower, int64_t count) {
  return loadSpread(upper, count) |
         (lower != nullptr ? loadSpread(lower, count) << 16 : PairVector{});
}
BERTH_INLINE PairVector interleave(const float *upper, const float *lower, int64_t count) {
  return roundToPairs(loadFirst(upper, count),
                      lower != nullptr ? loadFirst(lower, count) : Vector{});
}

BERTH_INLINE Vector loadFirst(const Bf16 *source, int64_t count) {
  return firstOfPairs(loadSpread(source, count));
}
BERTH_INLINE void storeFirst(Bf16 *destination, Vector x, int64_t count) {
  storeHalves(destination, roundToHalves(x), count);
}

} // namespace berth::cpu
