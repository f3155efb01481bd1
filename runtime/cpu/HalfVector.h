// Vectors of floats, from and to halves. Compilers turn these loops over lanes into vector code.

#pragma once

#include "runtime/cpu/PairVector.h"

#include <type_traits>

namespace berth::cpu {

/// Whether products take factors of this type as floats, for lack of instructions of its own.
template <typename T>
#ifdef BERTH_DOT_PRODUCTS
concept Widened = std::is_same_v<T, F16>;
#else
concept Widened = std::is_same_v<T, F16> || std::is_same_v<T, Bf16>;
#endif

BERTH_INLINE Vector load(const Bf16 *source) { return loadFirst(source, lanes); }

BERTH_INLINE Vector load(const F16 *source) {
  float wide[lanes];
  BERTH_NO_UNROLL
  for (int lane = 0; lane < lanes; ++lane)
    wide[lane] = widen(source[lane]);
  return load(wide);
}

BERTH_INLINE Vector loadFirst(const F16 *source, int64_t count) {
  if (count == lanes)
    return load(source);
  F16 padded[lanes] = {};
  __builtin_memcpy(padded, source, count * sizeof(F16));
  return load(padded);
}

template <typename T>
BERTH_INLINE Vector roundedTo(Vector x) {
  if constexpr (std::is_same_v<T, Bf16>) {
    return __builtin_bit_cast(Vector, detail::roundUpperHalves(x) & 0xffff0000U);
  } else if constexpr (std::is_same_v<T, F16>) {
    float wide[lanes];
    store(wide, x);
    BERTH_NO_UNROLL
    for (float &lane : wide)
      lane = roundedToF16(lane);
    return load(wide);
  } else {
    return x;
  }
}

} // namespace berth::cpu
