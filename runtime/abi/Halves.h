// The floats of 16 bits: Bf16, the upper half of a float, and F16, IEEE's half precision.
// Arithmetic on them is done in floats, and rounded.

#pragma once

#include "runtime/abi/Math.h"

#include <cstdint>

namespace berth {

/// The bits. Compilers vectorize loops over an enumeration as they do over integers.
enum class Bf16 : uint16_t {};
enum class F16 : uint16_t {};

BERTH_INLINE float widen(Bf16 x) {
  return __builtin_bit_cast(float, static_cast<uint32_t>(x) << 16);
}
BERTH_INLINE float widen(float x) { return x; }

/// Exact for a float that holds a bf16.
BERTH_INLINE Bf16 upperHalf(float x) {
  return static_cast<Bf16>(__builtin_bit_cast(uint32_t, x) >> 16);
}

/// The nearest float that holds a bf16, with ties to even.
BERTH_INLINE float roundedToBf16(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  uint16_t half;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return widen(static_cast<Bf16>(half));
#else
  const auto bits = __builtin_bit_cast(uint32_t, x);
  // The carry could turn a NaN into an infinity or a zero.
  const uint32_t carried = x != x ? 0x7fc00000U : bits + 0x7fffU + ((bits >> 16) & 1U);
  return __builtin_bit_cast(float, carried & 0xffff0000U);
#endif
}

BERTH_INLINE Bf16 toBf16(float x) { return upperHalf(roundedToBf16(x)); }

// Without branches, so that loops vectorize, and without denormal floats, which are slow.
BERTH_INLINE float widen(F16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(static_cast<uint16_t>(x)));
  return wide;
#else
  const auto bits = static_cast<uint32_t>(x);
  const uint32_t moved = (bits & 0x7fffU) << 13;
  const uint32_t normal = moved + (moved >= 0x0f800000U ? 224U << 23 : 112U << 23);
  const float tiny = __builtin_bit_cast(float, moved + (113U << 23)) - 0x1p-14F;
  const uint32_t magnitude = moved < 1U << 23 ? __builtin_bit_cast(uint32_t, tiny) : normal;
  return __builtin_bit_cast(float, magnitude | ((bits & 0x8000U) << 16));
#endif
}

/// The nearest, with ties to even.
BERTH_INLINE F16 toF16(float x) {
#ifdef __CUDA_ARCH__
  uint16_t half;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
  return static_cast<F16>(half);
#else
  const auto bits = __builtin_bit_cast(uint32_t, x);
  const uint32_t magnitude = bits & 0x7fffffffU;
  const uint32_t normal = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  // The last place of 0.5 is the step between the smallest halves, so this addition rounds.
  const uint32_t tiny =
      __builtin_bit_cast(uint32_t, __builtin_bit_cast(float, magnitude) + 0.5F) - (126U << 23);
  const uint32_t huge = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  const uint32_t rounded = magnitude >= 143U << 23 ? huge : magnitude < 113U << 23 ? tiny : normal;
  return static_cast<F16>(rounded | ((bits >> 16) & 0x8000U));
#endif
}

BERTH_INLINE float roundedToF16(float x) { return widen(toF16(x)); }

/// For code that stores any of the three types.
template <typename T>
BERTH_INLINE T narrow(float x) {
  if constexpr (std::is_same_v<T, Bf16>)
    return toBf16(x);
  else if constexpr (std::is_same_v<T, F16>)
    return toF16(x);
  else
    return x;
}

BERTH_INLINE Bf16 operator+(Bf16 x, Bf16 y) { return toBf16(widen(x) + widen(y)); }
BERTH_INLINE F16 operator+(F16 x, F16 y) { return toF16(widen(x) + widen(y)); }

} // namespace berth
