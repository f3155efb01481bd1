// The products of attention, for one block of queries and any element type.
//
// Scores, weights and sums are f32, with a lane for each query. Where the CPU multiplies bf16,
// the weights are rounded only for that.

#pragma once

#include "runtime/cpu/AttentionMask.h"
#include "runtime/cpu/HalfVector.h"
#include "runtime/cpu/PairBlocks.h"

namespace berth::cpu {

template <typename T>
class AttentionProducts;

template <>
class AttentionProducts<float> {
public:
  using Factor = Panels;

  static int64_t scratchFloats(int64_t /*features*/) { return 0; }
  AttentionProducts(int64_t queries, float * /*scratch*/) : queries(queries) {}

  /// The queries' rows as a right-hand side, [features, queries] or else [queries, features].
  /// `room` is a matrix of that shape.
  Factor acrossLanes(auto rows, int64_t features, Matrix<float> room) const {
    copyPadded(rows.transposed(), features, queries, room);
    return {room.data, room.rowStride};
  }
  Factor asRows(auto rows, int64_t features, Matrix<float> room) const {
    copyPadded(rows, queries, features, room);
    return {room.data, room.rowStride};
  }

  /// scores = alpha * keys @ rhs + addend
  void sumOverFeatures(int64_t count, int64_t features, Matrix<const float> keys, Factor rhs,
                       float alpha, Matrix<float> addend, Matrix<float> scores) const {
    multiply({count, width, features, keys, rhs, alpha, addend, scores});
  }
  /// sums += alpha * keys^T @ weights
  void sumOverKeys(int64_t count, int64_t features, Matrix<const float> keys, Matrix<float> weights,
                   float alpha, Matrix<float> sums) const {
    multiply({features,
              width,
              count,
              keys.transposed(),
              {weights.data, weights.rowStride},
              alpha,
              sums,
              sums});
  }
  /// sums += alpha * weights @ rhs
  void sumOverQueries(int64_t count, int64_t features, Matrix<float> weights, Factor rhs,
                      float alpha, Matrix<float> sums) const {
    multiply({count, features, queries, weights, rhs, alpha, sums, sums});
  }

  /// From [features, queries] to the queries' rows.
  void storeRows(Matrix<float> sums, int64_t features, Matrix<float> rows) const {
    copyBlock(sums.transposed(), queries, features, rows);
  }

protected:
  int64_t queries;
  int64_t width = roundUp(queries, lanes);
};

/// The products of floats, on widened copies.
template <Widened Half>
class AttentionProducts<Half> : public AttentionProducts<float> {
public:
  static int64_t scratchFloats(int64_t features) {
    return masking::blockSize * roundUp(features, lanes);
  }
  AttentionProducts(int64_t queries, float *scratch)
      : AttentionProducts<float>(queries, scratch), scratch(scratch) {}

  void sumOverFeatures(int64_t count, int64_t features, Matrix<const Half> keys, Factor rhs,
                       float alpha, Matrix<float> addend, Matrix<float> scores) const {
    AttentionProducts<float>::sumOverFeatures(count, features, widened(keys, count, features), rhs,
                                              alpha, addend, scores);
  }
  void sumOverKeys(int64_t count, int64_t features, Matrix<const Half> keys, Matrix<float> weights,
                   float alpha, Matrix<float> sums) const {
    AttentionProducts<float>::sumOverKeys(count, features, widened(keys, count, features), weights,
                                          alpha, sums);
  }

  void storeRows(Matrix<float> sums, int64_t features, Matrix<Half> rows) const {
    const Matrix<float> wide = {scratch, roundUp(features, lanes)};
    AttentionProducts<float>::storeRows(sums, features, wide);
    for (int64_t i = 0; i < queries; ++i)
      for (int64_t j = 0; j < features; ++j)
        rows.data[(i * rows.rowStride) + j] = narrow<Half>(scratch[(i * wide.rowStride) + j]);
  }

private:
  Matrix<const float> widened(Matrix<const Half> keys, int64_t count, int64_t features) const {
    const Matrix<float> wide = {scratch, roundUp(features, lanes)};
    copyPadded(keys, count, features, wide);
    return wide;
  }

  float *scratch;
};

#ifdef BERTH_DOT_PRODUCTS
template <>
class AttentionProducts<Bf16> {
public:
  using Factor = PairPanels;

  static int64_t scratchFloats(int64_t features) {
    return masking::blockSize * (masking::blockSize + roundUp(features, lanes)) / 2;
  }
  AttentionProducts(int64_t queries, float *scratch)
      : queries(queries), roundedWeights(reinterpret_cast<Bf16 *>(scratch)),
        packedKeys(roundedWeights + (masking::blockSize * masking::blockSize)) {}

  Factor acrossLanes(Matrix<const Bf16> rows, int64_t features, Matrix<float> room) const {
    return pack(rows.transposed(), features, queries, room);
  }
  Factor asRows(Matrix<const Bf16> rows, int64_t features, Matrix<float> room) const {
    return pack(rows, queries, features, room);
  }

  void sumOverFeatures(int64_t count, int64_t features, Matrix<const Bf16> keys, Factor rhs,
                       float alpha, Matrix<float> addend, Matrix<float> scores) const {
    multiplyPairs<float>(
        {count, width, features, {keys.data, keys.rowStride}, rhs, {}, alpha, addend, scores});
  }

  void sumOverKeys(int64_t count, int64_t features, Matrix<const Bf16> keys, Matrix<float> weights,
                   float alpha, Matrix<float> sums) const {
    const PairPanels rhs = PairPanels::dense(roundedWeights, count, width);
    for (int64_t i = 0; i < width; i += lanes) {
      Bf16 *pairs = rhs.at(0, i);
      for (int64_t j = 0; j < count; j += 2, pairs += 2 * rhs.width)
        storePairs(pairs, roundToPairs(load(&weights(j, i)),
                                       j + 1 < count ? load(&weights(j + 1, i)) : Vector{}));
    }
    const PairPanels lhs = {packedKeys, roundUp(features, lanes)};
    packPairs(keys, count, features, lhs);
    multiplyPairs<float>(
        {features, width, count, PairRows::transposing(lhs), rhs, {}, alpha, sums, sums});
  }

  void sumOverQueries(int64_t count, int64_t features, Matrix<float> weights, Factor rhs,
                      float alpha, Matrix<float> sums) const {
    for (int64_t j = 0; j < count; ++j)
      for (int64_t i = 0; i < width; i += lanes)
        storeFirst(roundedWeights + (j * width) + i, load(&weights(j, i)), lanes);
    multiplyPairs<float>(
        {count, features, queries, {roundedWeights, width}, rhs, {}, alpha, sums, sums});
  }

  void storeRows(Matrix<float> sums, int64_t features, Matrix<Bf16> rows) const {
    // The weights' room is free by now, and holds a vector of features for each query.
    const Matrix<float> strip = {reinterpret_cast<float *>(roundedWeights), lanes};
    for (int64_t first = 0; first < features; first += lanes) {
      const int64_t count = math::minsi<int64_t>(features - first, lanes);
      copyPadded(sums.from(first, 0).transposed(), queries, count, strip);
      for (int64_t i = 0; i < queries; ++i)
        storeFirst(&rows(i, first), load(&strip(i, 0)), count);
    }
  }

private:
  static Factor pack(Matrix<const Bf16> source, int64_t depth, int64_t columns,
                     Matrix<float> room) {
    const PairPanels panels =
        PairPanels::dense(reinterpret_cast<Bf16 *>(room.data), depth, columns);
    packPairs(source, depth, columns, panels);
    return panels;
  }

  int64_t queries;
  int64_t width = roundUp(queries, lanes);
  Bf16 *roundedWeights;
  Bf16 *packedKeys;
};
#endif

} // namespace berth::cpu
