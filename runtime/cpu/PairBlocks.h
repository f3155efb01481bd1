// Packing and multiplying blocks of bf16 that fit in a cache, on one thread.

#pragma once

#include "runtime/cpu/Blocks.h"
#include "runtime/cpu/PairVector.h"

namespace berth::cpu {

/// The register tile is this many rows of the result, by one panel of columns.
inline constexpr int pairTileRows = 6;
inline constexpr int pairTileVectors = vectorRegisters / 8;
inline constexpr int64_t pairPanelWidth = pairTileVectors * lanes;

/// A factor, as panels of adjacent columns. A row of a panel holds two steps in depth, interleaved.
/// An odd depth ends in zeros, and so do the columns that fill the last vector.
struct PairPanels {
  Bf16 *data = nullptr;
  int64_t width = pairPanelWidth; ///< Columns in a panel: whole vectors.
  int64_t panelStride = 0;

  /// Panels that follow each other, for `depth` by `columns`.
  static PairPanels dense(Bf16 *data, int64_t depth, int64_t columns) {
    const int64_t width = math::minsi(roundUp(columns, lanes), pairPanelWidth);
    return {data, width, roundUp(depth, 2) * width};
  }

  /// The pair that starts at an even `depth`.
  Bf16 *at(int64_t depth, int64_t column) const {
    return data + (column / width * panelStride) + (depth * width) + (column % width * 2);
  }
  /// The part that starts at an even `depth`. It must start a panel, or else end in the same one.
  PairPanels from(int64_t depth, int64_t column) const {
    return {at(depth, column), width, panelStride};
  }
};

/// `source` is `depth` by `columns`, and has a stride of 1. Floats are rounded.
void packPairs(Matrix<const Bf16> source, int64_t depth, int64_t columns, PairPanels out);
void packPairs(Matrix<const float> source, int64_t depth, int64_t columns, PairPanels out);

/// A left-hand side. The two elements of a pair are adjacent.
struct PairRows {
  const Bf16 *data = nullptr;
  int64_t rowStride = 0;
  int64_t pairStride = 2;

  /// The transpose of what one panel holds.
  static PairRows transposing(PairPanels panel) { return {panel.data, 2, 2 * panel.width}; }
};

/// out = alpha * (partial + lhs @ rhs) + addend, summed in f32 and in order of depth.
template <typename Out>
struct PairProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  PairRows lhs;
  PairPanels rhs;
  Matrix<const float> partial = {}; ///< Optional, with rows of whole vectors. May be exactly `out`.
  float alpha = 1;
  Matrix<const Out> addend = {}; ///< Optional, with any strides. May be exactly `out`.
  Matrix<Out> out;               ///< Row-major.
  /// What is read next, to be fetched behind the arithmetic.
  Runs upcoming = {};
  /// The same for an `lhs` that was packed. Otherwise each tile fetches the rows below its own.
  Runs upcomingLhs = {};
};

/// `Out` is float or Bf16.
template <typename Out>
void multiplyPairs(const PairProduct<Out> &product);

} // namespace berth::cpu
