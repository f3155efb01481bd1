// The register tile for bf16, and the copies that feed it.

#include "runtime/cpu/PairBlocks.h"

#include "runtime/cpu/Prefetcher.h"

#ifdef BERTH_DOT_PRODUCTS

namespace berth::cpu {
namespace {

using math::minsi;

/// Takes `Count` steps in depth: a pair, or the last of an odd depth.
template <int Count, int Rows, int Vectors>
BERTH_INLINE void addProducts(Vector (&sums)[Rows][Vectors], const Bf16 *left, int64_t rowStride,
                              const Bf16 *right) {
  PairVector factors[Vectors];
  BERTH_UNROLL
  for (int j = 0; j < Vectors; ++j)
    factors[j] = loadPairs(right + (2 * j * lanes));
  BERTH_UNROLL
  for (int i = 0; i < Rows; ++i) {
    const PairVector pair = broadcastPair<Count>(left + (i * rowStride));
    BERTH_UNROLL
    for (int j = 0; j < Vectors; ++j)
      sums[i][j] = dotAdd(pair, factors[j], sums[i][j]);
  }
}

struct Prefetchers {
  Prefetcher nextLhs;
  Prefetcher upcoming;
};

/// Computes the tile of `product` that starts at (`row`, `column`). Its last vector may be short.
template <typename Out, int Rows, int Vectors>
void multiplyTile(const PairProduct<Out> &product, int64_t row, int64_t column, const Bf16 *right,
                  Prefetchers &ahead) {
  const PairRows lhs = product.lhs;
  const Matrix<Out> out = product.out.from(row, column);
  const Bf16 *left = lhs.data + (row * lhs.rowStride);
  const int64_t rightStride = 2 * product.rhs.width;

  // Adding zeros spares the tile other copies of its loads and stores.
  static constexpr float noSums[pairPanelWidth] = {};
  static constexpr Out noAddend[pairPanelWidth] = {};
  const Matrix<const float> partial = product.partial.data != nullptr
                                          ? product.partial.from(row, column)
                                          : Matrix<const float>{noSums};
  const Matrix<const Out> addend = product.addend.data != nullptr ? product.addend.from(row, column)
                                                                  : Matrix<const Out>{noAddend};
  Vector sums[Rows][Vectors];
  BERTH_UNROLL
  for (int i = 0; i < Rows; ++i) {
    BERTH_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      sums[i][j] = load(partial.data + (i * partial.rowStride) + (j * lanes));
      if (j * sizeof(Out) * lanes % 64 == 0)
        claim(out.data, (i * out.rowStride) + (j * lanes));
    }
  }

  for (int64_t remaining = product.depth; remaining > 1; remaining -= stretch) {
    ahead.nextLhs.round();
    ahead.upcoming.round();
    BERTH_NO_UNROLL
    for (int64_t k = minsi(remaining, stretch) / 2; k > 0; --k) {
      addProducts<2>(sums, left, lhs.rowStride, right);
      left += lhs.pairStride;
      right += rightStride;
    }
  }
  if (product.depth % 2 != 0)
    addProducts<1>(sums, left, lhs.rowStride, right);

  const Vector alpha = broadcast(product.alpha);
  const int64_t last = minsi<int64_t>(product.columns - column - ((Vectors - 1) * lanes), lanes);
  BERTH_UNROLL
  for (int i = 0; i < Rows; ++i) {
    BERTH_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      const int64_t count = j < Vectors - 1 ? lanes : last;
      const Vector added = loadFirst(addend.data + (i * addend.rowStride) + (j * lanes), count);
      storeFirst(out.data + (i * out.rowStride) + (j * lanes), mulAdd(alpha, sums[i][j], added),
                 count);
    }
  }
}

/// Computes `Rows` rows from `row` on. They stay in the first cache while the panels stream by.
template <int Rows, typename Out, int... Index>
void multiplyRows(const PairProduct<Out> &product, int64_t row, Prefetchers &ahead,
                  std::integer_sequence<int, Index...> /*vectors*/) {
  static constexpr decltype(&multiplyTile<Out, Rows, 1>) tiles[] = {
      multiplyTile<Out, Rows, Index + 1>...};
  const Bf16 *panel = product.rhs.data;
  for (int64_t column = 0; column < product.columns; column += pairPanelWidth) {
    const int64_t vectors = divideUp(minsi(product.columns - column, pairPanelWidth), lanes);
    tiles[vectors - 1](product, row, column, panel, ahead);
    panel += product.rhs.panelStride;
  }
}

/// For a source whose columns are adjacent. A few rows at a time are runs that hardware prefetches.
template <typename T>
void interleaveRows(Matrix<const T> source, int64_t depth, int64_t columns, PairPanels out) {
  constexpr int64_t rowsAtOnce = 16;
  for (int64_t first = 0; first < depth; first += rowsAtOnce) {
    const int64_t end = minsi(first + rowsAtOnce, depth);
    Bf16 *panel = out.data;
    for (int64_t start = 0; start < columns; start += out.width, panel += out.panelStride) {
      for (int64_t j = 0; j < minsi(out.width, columns - start); j += lanes) {
        const int64_t count = minsi<int64_t>(columns - start - j, lanes);
        for (int64_t k = first; k < end; k += 2) {
          const T *upper = source.data + (k * source.rowStride) + start + j;
          prefetch(upper, rowsAtOnce * source.rowStride);
          prefetch(upper, (rowsAtOnce + 1) * source.rowStride);
          storePairs(panel + (k * out.width) + (2 * j),
                     interleave(upper, k + 1 < end ? upper + source.rowStride : nullptr, count));
        }
      }
    }
  }
}

/// Pairs that are already adjacent are transposed as if each were one float.
template <typename T>
BERTH_INLINE void transposeSquare(Matrix<const T> source, int64_t depth, int64_t columns, Bf16 *out,
                                  int64_t width) {
  Vector square[lanes];
  BERTH_UNROLL
  for (int j = 0; j < lanes; ++j)
    square[j] =
        j < columns ? __builtin_bit_cast(Vector, loadFirstPairs(&source(0, j), depth)) : Vector{};
  transpose(square);
  BERTH_UNROLL
  for (int i = 0; i < lanes; ++i)
    if (2 * i < depth)
      storePairs(out + (2 * i * width), __builtin_bit_cast(PairVector, square[i]));
}

template <typename T>
void transposePairs(Matrix<const T> source, int64_t depth, int64_t columns, PairPanels out) {
  constexpr int64_t step = 2 * lanes;
  for (int64_t j = 0; j < columns; j += lanes) {
    Bf16 *square = out.at(0, j);
    for (int64_t k = 0; k < depth; k += step, square += step * out.width) {
      if (k + step <= depth && j + lanes <= columns)
        transposeSquare(source.from(k, j), step, lanes, square, out.width);
      else
        transposeSquare(source.from(k, j), minsi(depth - k, step), columns - j, square, out.width);
    }
  }
}

template <typename T>
void pack(Matrix<const T> source, int64_t depth, int64_t columns, PairPanels out) {
  if (source.columnStride == 1 || columns == 1)
    interleaveRows(source, depth, columns, out);
  else
    transposePairs(source, depth, columns, out);
}

} // namespace

void packPairs(Matrix<const Bf16> source, int64_t depth, int64_t columns, PairPanels out) {
  pack(source, depth, columns, out);
}

void packPairs(Matrix<const float> source, int64_t depth, int64_t columns, PairPanels out) {
  pack(source, depth, columns, out);
}

template <typename Out>
void multiplyPairs(const PairProduct<Out> &product) {
  if (product.addend.data != nullptr && product.addend.columnStride != 1 && product.columns > 1) {
    for (int64_t row = 0; row < product.rows; ++row)
      for (int64_t column = 0; column < product.columns; ++column)
        product.out(row, column) = product.addend(row, column);
    PairProduct<Out> inPlace = product;
    inPlace.addend = product.out;
    return multiplyPairs(inPlace);
  }
  constexpr std::make_integer_sequence<int, pairTileVectors> vectors;
  const int64_t strips = divideUp(product.rows, pairTileRows);
  const int64_t rounds =
      divideUp(product.columns, pairPanelWidth) * divideUp(product.depth, stretch);
  const Matrix<const Bf16> lhs = {product.lhs.data, product.lhs.rowStride};
  const bool fetchesRows = product.lhs.pairStride == 2 && product.depth > stretch;
  Prefetchers ahead = {
      .nextLhs = fetchesRows ? Prefetcher(Runs::of(lhs, pairTileRows, product.depth), rounds)
                             : Prefetcher(product.upcomingLhs, strips * rounds),
      .upcoming = {product.upcoming, strips * rounds}};
  int64_t row = 0;
  // With one vector to a row, the usual tile has too few sums to hide their latency.
  if (product.columns <= lanes)
    for (; row + (2 * pairTileRows) <= product.rows; row += 2 * pairTileRows)
      multiplyTile<Out, 2 * pairTileRows, 1>(product, row, 0, product.rhs.data, ahead);
  for (; row + pairTileRows <= product.rows; row += pairTileRows) {
    if (fetchesRows && row + pairTileRows < product.rows)
      ahead.nextLhs.restart(reinterpret_cast<const float *>(&lhs(row + pairTileRows, 0)));
    multiplyRows<pairTileRows>(product, row, ahead, vectors);
  }
  if (row + 4 <= product.rows)
    multiplyRows<4>(product, std::exchange(row, row + 4), ahead, vectors);
  if (row + 2 <= product.rows)
    multiplyRows<2>(product, std::exchange(row, row + 2), ahead, vectors);
  if (row < product.rows)
    multiplyRows<1>(product, row, ahead, vectors);
}

template void multiplyPairs(const PairProduct<float> &);
template void multiplyPairs(const PairProduct<Bf16> &);

} // namespace berth::cpu

#endif
