// The register tile, and the copies that feed it.

#include "runtime/cpu/Blocks.h"

#include "runtime/cpu/HalfVector.h"
#include "runtime/cpu/Prefetcher.h"

namespace berth::cpu {
namespace {

using math::minsi;

/// A copy fetches this many rows ahead.
constexpr int64_t copiedRows = 8;

/// A row of tiles.
struct Strip {
  const BlockProduct &product;
  Matrix<const float> lhs;
  Matrix<const float> addend;
  Matrix<float> out;
  Prefetcher nextLhs;
  Prefetcher upcoming;
};

/// What a tile knows of the strides of `lhs`, and with `Packed`, also of a row-major one's `rhs`.
/// Each constant spares it some sums of addresses.
enum class Order : uint8_t { Any, ColumnMajor, RowMajor, Packed };

/// Computes `count` tiles from `column` on. The last vector of each has `last` floats.
template <int Rows, int Vectors, Order Lhs = Order::Any>
void multiplyTiles(Strip &strip, int64_t column, int64_t count, int64_t last) {
  const BlockProduct &product = strip.product;
  const Matrix<const float> lhs = {strip.lhs.data,
                                   Lhs == Order::ColumnMajor ? 1 : strip.lhs.rowStride,
                                   Lhs >= Order::RowMajor ? 1 : strip.lhs.columnStride};
  const int64_t rightStride = Lhs == Order::Packed ? panelWidth : product.rhs.rowStride;
  // A shallow tile is over before its own lines could arrive.
  const int64_t ahead = product.depth < stretch ? 2 * panelWidth : 0;
  const bool fetchesAddend = strip.addend.rowStride != 0 && strip.addend.data != strip.out.data;

  for (; count > 0; --count, column += panelWidth) {
    const Matrix<float> out = strip.out.from(0, column);
    const float *left = lhs.data;
    const float *right = product.rhs.data + (column / panelWidth * product.rhs.panelStride);
    Vector sums[Rows][Vectors];
    BERTH_UNROLL
    for (int i = 0; i < Rows; ++i) {
      BERTH_UNROLL
      for (int j = 0; j < Vectors; ++j) {
        sums[i][j] = Vector{};
        if (j * lanes % floatsPerLine == 0)
          claim(&out(i, 0), ahead + (j * lanes));
      }
    }

    if (fetchesAddend)
      for (int i = 0; i < Rows; ++i)
        for (int j = 0; j < Vectors * lanes; j += floatsPerLine)
          prefetch<1>(&strip.addend(i, 0), ahead + column + j);

    for (int64_t remaining = product.depth; remaining > 0; remaining -= stretch) {
      strip.nextLhs.round();
      strip.upcoming.round();
#pragma GCC unroll unrolledDepth
      for (int64_t k = minsi(remaining, stretch); k > 0; --k) {
        Vector factors[Vectors];
        BERTH_UNROLL
        for (int j = 0; j < Vectors; ++j)
          factors[j] = load(right + (j * lanes));
        BERTH_UNROLL
        for (int i = 0; i < Rows; ++i) {
          const Vector element = broadcast(left[i * lhs.rowStride]);
          BERTH_UNROLL
          for (int j = 0; j < Vectors; ++j)
            sums[i][j] = mulAdd(element, factors[j], sums[i][j]);
        }
        left += lhs.columnStride;
        right += rightStride;
      }
    }

    const Vector alpha = broadcast(product.alpha);
    // Adding zeros spares the tile a second copy of its stores.
    alignas(Vector) static constexpr float nothing[panelWidth] = {};
    const Matrix<const float> addend =
        strip.addend.data != nullptr ? strip.addend.from(0, column) : Matrix<const float>{nothing};
    // All loads come first, since one that overlaps an earlier short store waits for it to end.
    BERTH_UNROLL
    for (int i = 0; i < Rows; ++i) {
      const float *source = &addend(i, 0);
      BERTH_UNROLL
      for (int j = 0; j < Vectors; ++j, source += lanes)
        sums[i][j] =
            mulAdd(alpha, sums[i][j], j + 1 < Vectors ? load(source) : loadFirst(source, last));
    }
    BERTH_UNROLL
    for (int i = 0; i < Rows; ++i) {
      float *destination = &out(i, 0);
      BERTH_UNROLL
      for (int j = 0; j < Vectors - 1; ++j, destination += lanes)
        store(destination, sums[i][j]);
      storeFirst(destination, sums[i][Vectors - 1], last);
    }
  }
}

template <int... Index>
auto selectTiles(int64_t rows, int64_t vectors, std::integer_sequence<int, Index...>) {
  static constexpr decltype(&multiplyTiles<1, 1>) tiles[] = {
      multiplyTiles<(Index / tileVectors) + 1, (Index % tileVectors) + 1>...};
  return tiles[((rows - 1) * tileVectors) + vectors - 1];
}

void multiplyStrip(Strip &strip, int64_t rows) {
  constexpr auto all = std::make_integer_sequence<int, tileRows * tileVectors>();
  const int64_t whole = strip.product.columns / panelWidth;
  const int64_t rest = strip.product.columns % panelWidth;
  if (rows == tileRows && strip.lhs.columnStride == 1 && strip.product.rhs.rowStride == panelWidth)
    multiplyTiles<tileRows, tileVectors, Order::Packed>(strip, 0, whole, lanes);
  else if (rows == tileRows && strip.lhs.columnStride == 1)
    multiplyTiles<tileRows, tileVectors, Order::RowMajor>(strip, 0, whole, lanes);
  else if (rows == tileRows && strip.lhs.rowStride == 1)
    multiplyTiles<tileRows, tileVectors, Order::ColumnMajor>(strip, 0, whole, lanes);
  else if (whole > 0)
    selectTiles(rows, tileVectors, all)(strip, 0, whole, lanes);
  if (rest > 0)
    selectTiles(rows, divideUp(rest, lanes), all)(strip, whole * panelWidth, 1,
                                                  ((rest - 1) % lanes) + 1);
}

/// Copies up to a square of vectors from a column-major `source`. Columns from `columns` up to
/// `written` become zero.
template <typename As, typename T>
BERTH_INLINE void transposeSquare(Matrix<const T> source, int64_t rows, int64_t columns,
                                  int64_t written, Matrix<float> out) {
  Vector square[lanes];
  BERTH_UNROLL
  for (int j = 0; j < lanes; ++j) {
    square[j] = j < columns ? roundedTo<As>(loadFirst(&source(0, j), rows)) : Vector{};
    prefetch<1>(source.data, (j + lanes) * source.columnStride);
  }
  transpose(square);
  BERTH_UNROLL
  for (int i = 0; i < lanes; ++i)
    if (i < rows)
      storeFirst(&out(i, 0), square[i], written);
}

/// Writes `written` columns, of which those from `columns` on are zero. Rounds to `As`.
template <typename As = float, typename T>
void copy(Matrix<const T> source, int64_t rows, int64_t columns, int64_t written,
          Matrix<float> out) {
  if (source.columnStride == 1) {
    const int64_t last = (columns - 1) / lanes * lanes;
    for (int64_t i = 0; i < rows; ++i) {
      const T *from = &source(i, 0);
      float *to = &out(i, 0);
      const int64_t ahead = copiedRows * source.rowStride;
      BERTH_NO_UNROLL
      for (int64_t j = 0; j < last; j += lanes) {
        prefetch<1>(from, ahead + j);
        store(to + j, roundedTo<As>(load(from + j)));
      }
      prefetch<1>(from, ahead + last);
      storeFirst(to + last, roundedTo<As>(loadFirst(from + last, columns - last)), written - last);
    }
  } else if (source.rowStride == 1) {
    for (int64_t j = 0; j < columns; j += lanes) {
      for (int64_t i = 0; i < rows; i += lanes) {
        if (i + lanes <= rows && j + lanes <= columns)
          transposeSquare<As>(source.from(i, j), lanes, lanes, lanes, out.from(i, j));
        else
          transposeSquare<As>(source.from(i, j), minsi<int64_t>(rows - i, lanes), columns - j,
                              minsi<int64_t>(written - j, lanes), out.from(i, j));
      }
    }
  } else {
    for (int64_t i = 0; i < rows; ++i)
      for (int64_t j = 0; j < written; ++j)
        out(i, j) = j < columns ? widen(narrow<As>(widen(source(i, j)))) : 0;
  }
}

/// Of a row-major `source`, which is read as a few runs at a time.
template <typename As, typename T>
void packWholePanels(Matrix<const T> source, int64_t rows, int64_t columns, float *buffer) {
  const int64_t ahead = copiedRows * source.rowStride;
  for (int64_t first = 0; first < rows; first += copiedRows) {
    const int64_t count = minsi(rows - first, copiedRows);
    for (int64_t j = 0; j < columns; j += panelWidth) {
      const T *from = &source(first, j);
      float *to = buffer + (j * rows) + (first * panelWidth);
      BERTH_NO_UNROLL
      for (int64_t i = 0; i < count; ++i, from += source.rowStride, to += panelWidth) {
        BERTH_UNROLL
        for (int lane = 0; lane < panelWidth; lane += lanes) {
          if (lane % floatsPerLine == 0)
            prefetch<1>(from, ahead + lane);
          store(to + lane, roundedTo<As>(load(from + lane)));
        }
      }
    }
  }
}

template <typename As = float, typename T>
Panels pack(Matrix<const T> source, int64_t rows, int64_t columns, float *buffer) {
  const int64_t width = minsi(roundUp(columns, lanes), panelWidth);
  const int64_t whole = source.columnStride == 1 ? columns / panelWidth * panelWidth : 0;
  packWholePanels<As>(source, rows, whole, buffer);
  for (int64_t j = whole; j < columns; j += panelWidth) {
    const int64_t count = minsi(columns - j, panelWidth);
    copy<As>(source.from(0, j), rows, count, roundUp(count, lanes), {buffer + (j * rows), width});
  }
  return {.data = buffer, .rowStride = width, .panelStride = rows * panelWidth};
}

} // namespace

void multiply(const BlockProduct &product) {
  if (product.addend.data != nullptr && product.addend.columnStride != 1 && product.columns > 1) {
    copyBlock(product.addend, product.rows, product.columns, product.out);
    BlockProduct inPlace = product;
    inPlace.addend = product.out;
    return multiply(inPlace);
  }
  const int64_t strips = divideUp(product.rows, tileRows);
  const int64_t rounds = divideUp(product.columns, panelWidth) * divideUp(product.depth, stretch);
  const bool fetchesRows =
      product.upcomingLhs.count == 0 && product.lhs.columnStride == 1 && product.depth >= stretch;
  Strip strip = {.product = product,
                 .lhs = product.lhs,
                 .addend = {},
                 .out = product.out,
                 .nextLhs = fetchesRows
                                ? Prefetcher(Runs::of(product.lhs, tileRows, product.depth), rounds)
                                : Prefetcher(product.upcomingLhs, strips * rounds),
                 .upcoming = {product.upcoming, strips * rounds}};
  // A few rows of `lhs` stay in the first cache while the panels stream by.
  for (int64_t row = 0, rows = 0; row < product.rows; row += rows) {
    // A tile of one or two rows would wait for `rhs`, so the last two strips share alike.
    const int64_t left = product.rows - row;
    rows = left <= tileRows ? left : left < 2 * tileRows ? (left + 1) / 2 : tileRows;
    strip.lhs = product.lhs.from(row, 0);
    strip.out = product.out.from(row, 0);
    if (product.addend.data != nullptr)
      strip.addend = product.addend.from(row, 0);
    if (fetchesRows && rows < left)
      strip.nextLhs.restart(&product.lhs(row + rows, 0));
    multiplyStrip(strip, rows);
  }
}

void copyBlock(Matrix<const float> source, int64_t rows, int64_t columns, Matrix<float> out) {
  copy(source, rows, columns, columns, out);
}

void copyPadded(Matrix<const float> source, int64_t rows, int64_t columns, Matrix<float> out) {
  copy(source, rows, columns, roundUp(columns, lanes), out);
}

void copyPadded(Matrix<const F16> source, int64_t rows, int64_t columns, Matrix<float> out) {
  copy(source, rows, columns, roundUp(columns, lanes), out);
}

void copyPadded(Matrix<const Bf16> source, int64_t rows, int64_t columns, Matrix<float> out) {
  copy(source, rows, columns, roundUp(columns, lanes), out);
}

Panels packPanels(Matrix<const Bf16> source, int64_t rows, int64_t columns, float *buffer) {
  return pack(source, rows, columns, buffer);
}

Panels packPanels(Matrix<const float> source, int64_t rows, int64_t columns, float *buffer) {
  return pack(source, rows, columns, buffer);
}

Panels packPanels(Matrix<const F16> source, int64_t rows, int64_t columns, float *buffer) {
  return pack(source, rows, columns, buffer);
}

template <typename Half>
Panels packRounded(Matrix<const float> source, int64_t rows, int64_t columns, float *buffer) {
  return pack<Half>(source, rows, columns, buffer);
}

BERTH_INSTANTIATE(&packRounded<Bf16>, &packRounded<F16>);

} // namespace berth::cpu
