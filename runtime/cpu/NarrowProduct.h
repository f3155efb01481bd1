// NarrowProduct: a matrix product with few rows or few columns, such as LoRA's or a single token's.
//
// Its time goes into reading the wide operand, so that is read once, where it lies, and in the
// order of its memory. Only the narrow operand is copied.

#pragma once

#include "runtime/cpu/Gemm.h"

namespace berth::cpu {

class NarrowProduct {
public:
  /// One batch of out = alpha * lhs @ rhs + addend.
  NarrowProduct(const Gemm::Problem &problem, Matrix<const float> lhs, Matrix<const float> rhs,
                Matrix<const float> addend, Matrix<float> out);

  /// Whether this way beats a Gemm. If not, no other method may be called.
  bool isWorthwhile() const;
  /// The pieces of the wide side that make tasks.
  Split split(int64_t batches, int threads) const;
  /// `buffer` holds 64 KiB.
  void run(Range piece, float *buffer) const;

private:
  /// Both leave the piece's sums in `sums`, and return them as [narrow, wide].
  Matrix<const float> sumAlongDepth(Range piece, float *sums, float *buffer) const;
  Matrix<const float> sumAcrossDepth(Range piece, float *sums, float *buffer) const;
  void write(Range piece, Matrix<const float> sums, float *buffer) const;

  bool fewRows;
  int64_t narrowSize;
  int64_t wideSize;
  int64_t depth;
  /// Whichever side they are on, both have a column for each step in depth.
  Matrix<const float> narrow;
  Matrix<const float> wide;
  float alpha;
  Matrix<const float> addend;
  Matrix<float> out;
  /// Rows of `narrow` in a tile, and in all tiles with the last one's padding.
  int64_t group;
  int64_t padded;
};

} // namespace berth::cpu
