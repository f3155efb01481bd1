// Which of attention's weights dropout removes. Every target asks here, and so drops the same.

#pragma once

#include "runtime/abi/Math.h"

namespace berth::runtime {

struct AttentionDropout {
  explicit AttentionDropout(double probability)
      : threshold(probability < 1 ? static_cast<uint32_t>(probability * 0x1p32) : UINT32_MAX),
        gain(probability < 1 ? static_cast<float>(1 / (1 - probability)) : 0) {}

  /// Whether the query whose seed has these halves loses `key`. `Word` is uint32_t, or a vector of
  /// them. The mixer's constants are from Wellons's Hash Function Prospector.
  template <typename Word>
  BERTH_INLINE auto drops(Word low, Word high, int64_t key) const {
    Word x = low + (static_cast<uint32_t>(key) * 0x9e3779b9U);
    x = (x ^ (x >> 16)) * 0x21f0aaadU;
    x = (x ^ (x >> 15) ^ high) * 0x735a2d97U;
    return x < threshold;
  }

  /// What a weight is multiplied by.
  BERTH_INLINE float factor(int64_t seed, int64_t key) const {
    return drops(static_cast<uint32_t>(seed), static_cast<uint32_t>(seed >> 32), key) ? 0 : gain;
  }

  uint32_t threshold;
  float gain;
};

} // namespace berth::runtime
