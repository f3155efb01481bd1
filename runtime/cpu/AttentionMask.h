// Reads attention's masks one block at a time, so that a block which they hide costs no products.

#pragma once

#include "runtime/abi/AttentionBand.h"
#include "runtime/abi/AttentionTags.h"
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

/// Those of one head, with a row for each query or key.
struct Tags {
  Matrix<const int64_t> ofQueries, ofKeys;
  int64_t count;
  runtime::TagRelations relations;
};

/// What a block of queries sees by its band and its tags.
class Sight {
public:
  Sight(runtime::AttentionBand band, const Tags &tags, int64_t first, int64_t size, int64_t keys)
      : begin(band.firstKey(first) / blockSize * blockSize),
        end(band.endKey(first + size - 1, keys)), band(band), tags(tags), first(first), size(size) {
    for (int64_t tag = 0; tag < tags.count; ++tag)
      own[tag] = rangeOf(tags.ofQueries, tag, first, first + size);
  }

  /// False only if it sees none of the keys in [from, to).
  bool reaches(int64_t from, int64_t to) const {
    bool mayReach = to > begin && from < end;
    for (int64_t tag = 0; mayReach && tag < tags.count; ++tag)
      mayReach =
          (outcomes(tag, rangeOf(tags.ofKeys, tag, from, to)) & tags.relations.allowed(tag)) != 0;
    return mayReach;
  }

  /// `scores` has a row for each of `count` keys from `key` on.
  void hide(Matrix<float> scores, int64_t key, int64_t count) const {
    if (key + count - 1 > first + band.after || key < band.firstKey(first + size - 1))
      for (int64_t j = 0; j < count; ++j) {
        const int64_t diagonal = key + j - first;
        for (int64_t i = 0; i < math::minsi(diagonal - band.after, size); ++i)
          scores(j, i) = minusInfinity;
        for (int64_t i = math::maxsi<int64_t>(diagonal + band.before + 1, 0); i < size; ++i)
          scores(j, i) = minusInfinity;
      }
    for (int64_t tag = 0; tag < tags.count; ++tag)
      for (int64_t j = 0; j < count; ++j) {
        const int64_t number = tags.ofKeys(key + j, tag);
        if ((outcomes(tag, {number, number}) & ~tags.relations.allowed(tag)) == 0)
          continue;
        for (int64_t i = 0; i < size; ++i)
          if (!tags.relations.admits(tag, number, tags.ofQueries(first + i, tag)))
            scores(j, i) = minusInfinity;
      }
  }

  /// It sees no key outside [begin, end). The first starts a block.
  int64_t begin, end;

private:
  struct Range {
    int64_t lowest, highest;
  };

  static Range rangeOf(Matrix<const int64_t> numbers, int64_t tag, int64_t from, int64_t to) {
    Range range = {INT64_MAX, INT64_MIN};
    for (int64_t i = from; i < to; ++i)
      range = {math::minsi(range.lowest, numbers(i, tag)),
               math::maxsi(range.highest, numbers(i, tag))};
    return range;
  }

  /// All that keys in a range may have against the block's queries.
  int outcomes(int64_t tag, Range keys) const {
    using Outcome = runtime::TagRelations::Outcome;
    const auto [lowest, highest] = own[tag];
    return (keys.lowest < highest ? Outcome::Less : 0) |
           (keys.highest > lowest ? Outcome::Greater : 0) |
           (keys.lowest <= highest && keys.highest >= lowest ? Outcome::Equal : 0);
  }

  runtime::AttentionBand band;
  Tags tags;
  int64_t first, size;
  Range own[runtime::TagRelations::maxTags] = {};
};

} // namespace berth::cpu::masking
