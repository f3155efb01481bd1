// Bf16: the upper half of a float. Arithmetic on it is done in floats, and rounded.

#pragma once

#include "runtime/abi/Math.h"

#include <cstdint>

namespace berth {

/// The bits. Compilers vectorize loops over an enumeration as they do over integers.
enum class Bf16 : uint16_t {};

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

/// For code that stores either type.
template <typename T>
BERTH_INLINE T narrow(float x) {
  if constexpr (std::is_same_v<T, Bf16>)
    return toBf16(x);
  else
    return x;
}

BERTH_INLINE Bf16 operator+(Bf16 x, Bf16 y) { return toBf16(widen(x) + widen(y)); }

} // namespace berth
