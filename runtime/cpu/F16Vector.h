// Vectors of floats, from and to f16. Compilers turn these loops over lanes into vector code.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/cpu/Vector.h"

namespace berth::cpu {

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

BERTH_INLINE Vector roundedToF16(Vector x) {
  float wide[lanes];
  store(wide, x);
  BERTH_NO_UNROLL
  for (float &lane : wide)
    lane = berth::roundedToF16(lane);
  return load(wide);
}

} // namespace berth::cpu
