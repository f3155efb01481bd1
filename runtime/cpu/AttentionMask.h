// Reads an attention mask one block at a time, so that a block which it hides costs no products.

#pragma once

#include "runtime/abi/cpu/Simd.h"
#include "runtime/cpu/Blocks.h"

namespace berth::cpu::masking {

/// Queries, and keys, in a block.
inline constexpr int64_t blockSize = 64;
inline constexpr float minusInfinity = -math::infinity<float>;

/// What a mask does to a block of scores.
enum class Effect : uint8_t { None, Bias, HidesAll };

inline Effect classify(Matrix<const bool> mask, int64_t queries, int64_t keys) {
  // Eight bools at a time, each a byte that is 0 or 1.
  constexpr uint64_t allTrue = 0x0101010101010101;
  const bool wholeRows = mask.columnStride == 1 && keys == blockSize;
  uint64_t any = 0;
  uint64_t all = allTrue;
  const auto include = [&](uint64_t word) {
    any |= word;
    all &= word;
  };
  for (int64_t i = 0; i < queries; ++i) {
    if (wholeRows) {
      uint64_t words[blockSize / 8];
      __builtin_memcpy(words, &mask(i, 0), sizeof words);
      for (const uint64_t word : words)
        include(word);
    } else {
      for (int64_t j = 0; j < keys; ++j)
        include(mask(i, j) ? allTrue : 0);
    }
  }
  return any == 0 ? Effect::HidesAll : all == allTrue ? Effect::None : Effect::Bias;
}

/// Writes a block of the mask to `bias` as numbers to add, transposed, if it has that effect.
inline Effect readMask(Matrix<const bool> mask, int64_t queries, int64_t keys,
                       Matrix<float> staging, Matrix<float> bias) {
  if (const Effect effect = classify(mask, queries, keys); effect != Effect::Bias)
    return effect;
  for (int64_t i = 0; i < queries; ++i) {
    const auto *attends = reinterpret_cast<const uint8_t *>(&mask(i, 0));
    float *row = &staging(i, 0);
    BERTH_SIMD
    for (int64_t j = 0; j < keys; ++j)
      row[j] = attends[j * mask.columnStride] != 0 ? 0 : minusInfinity;
  }
  copyPadded(staging.transposed(), keys, queries, bias);
  return Effect::Bias;
}

inline Effect readMask(Matrix<const float> mask, int64_t queries, int64_t keys,
                       Matrix<float> /*staging*/, Matrix<float> bias) {
  copyPadded(mask.transposed(), keys, queries, bias);
  for (int64_t j = 0; j < keys; ++j)
    for (int64_t i = 0; i < queries; ++i)
      if (bias(j, i) != minusInfinity)
        return Effect::Bias;
  return Effect::HidesAll;
}

} // namespace berth::cpu::masking
