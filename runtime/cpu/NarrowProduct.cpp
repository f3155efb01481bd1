// A narrow product's two tiles. Vectors lie along whichever axis of the wide operand is contiguous.

#include "runtime/cpu/NarrowProduct.h"

namespace berth::cpu {
namespace {

using math::maxsi;
using math::minsi;

constexpr int64_t maxNarrow = 32;
/// A tile is up to this many rows of the narrow operand, by three vectors of the wide one.
constexpr int maxGroup = vectorRegisters / 4;
constexpr int wideVectors = 3;
constexpr int64_t tileWidth = wideVectors * lanes;
/// The sums of a piece take one half of the buffer, and blocks of the operands the other.
constexpr int64_t halfBuffer = 8192;
/// The rows of the wide operand that are read side by side when vectors lie across depth.
constexpr int64_t rowsAtOnce = 32;
/// Elements of the wide operand below which a task is not worth a thread.
constexpr int64_t elementsPerTask = 1 << 15;

template <int Group>
BERTH_INLINE void addProducts(Vector (&sums)[wideVectors][Group], const Vector (&wide)[wideVectors],
                              const auto &narrowAt) {
  BERTH_UNROLL
  for (int j = 0; j < Group; ++j) {
    const Vector factor = narrowAt(j);
    BERTH_UNROLL
    for (int i = 0; i < wideVectors; ++i)
      sums[i][j] = mulAdd(wide[i], factor, sums[i][j]);
  }
}

/// Adds the dot products of `Group` rows of `narrow`, which are padded to whole vectors, with up to
/// three rows of `wide`. `sums` is [wide, narrow], and has room for all three.
template <int Group>
void addDots(Matrix<const float> narrow, Matrix<const float> wide, int64_t count, int64_t depth,
             Matrix<float> sums) {
  const float *rows[wideVectors];
  for (int i = 0; i < wideVectors; ++i)
    rows[i] = &wide(minsi<int64_t>(i, count - 1), 0);
  Vector dots[wideVectors][Group] = {};
  const auto step = [&](int64_t k, int64_t size) __attribute__((always_inline)) {
    Vector factors[wideVectors];
    BERTH_UNROLL
    for (int i = 0; i < wideVectors; ++i) {
      factors[i] = size == lanes ? load(rows[i] + k) : loadFirst(rows[i] + k, size);
      prefetch<1>(rows[i], k + (wideVectors * wide.rowStride));
    }
    addProducts(dots, factors, [&](int j) { return load(&narrow(j, 0) + k); });
  };
  const int64_t whole = depth / lanes * lanes;
  for (int64_t k = 0; k < whole; k += lanes)
    step(k, lanes);
  if (whole < depth)
    step(whole, depth - whole);

  float totals[roundUp(wideVectors * Group, lanes)];
  BERTH_UNROLL
  for (int first = 0; first < wideVectors * Group; first += lanes) {
    Vector square[lanes];
    BERTH_UNROLL
    for (int n = first; n < first + lanes; ++n)
      square[n - first] = n < wideVectors * Group ? dots[n / Group][n % Group] : Vector{};
    store(totals + first, sumEach(square));
  }
  for (int i = 0; i < wideVectors; ++i) {
    float *row = &sums(i, 0);
    for (int j = 0; j < Group; ++j)
      row[j] += totals[(i * Group) + j];
  }
}

/// sums += narrow @ wide, for `Group` rows and `tiles` whole tiles of columns. `narrow` has
/// `rowsAtOnce` floats in a row.
template <int Group>
void addMultiples(const float *narrow, Matrix<const float> wide, int64_t tiles, int64_t depth,
                  Matrix<float> sums) {
  for (int64_t column = 0; column < tiles * tileWidth; column += tileWidth) {
    Vector tile[wideVectors][Group] = {};
    const float *row = wide.data + column;
    BERTH_NO_UNROLL
    for (int64_t k = 0; k < depth; ++k, row += wide.rowStride) {
      Vector factors[wideVectors];
      BERTH_UNROLL
      for (int i = 0; i < wideVectors; ++i) {
        factors[i] = load(row + (i * lanes));
        if (i * lanes % floatsPerLine == 0)
          prefetch<1>(row, (i * lanes) + tileWidth);
      }
      addProducts(tile, factors, [&](int j) { return broadcast(narrow[(j * rowsAtOnce) + k]); });
    }
    BERTH_UNROLL
    for (int j = 0; j < Group; ++j) {
      float *sum = &sums(j, 0) + column;
      BERTH_UNROLL
      for (int i = 0; i < wideVectors; ++i)
        store(sum + (i * lanes), load(sum + (i * lanes)) + tile[i][j]);
    }
  }
}

void clear(float *data, int64_t count) { __builtin_memset(data, 0, count * sizeof(float)); }

} // namespace

NarrowProduct::NarrowProduct(const Gemm::Problem &problem, Matrix<const float> lhs,
                             Matrix<const float> rhs, Matrix<const float> addend, Matrix<float> out)
    // Few columns fill no vector, so a row-major `rhs` of them is copied even if it is the wider.
    : fewRows(problem.rows <= problem.columns &&
              !(problem.columns <= lanes && lhs.columnStride == 1 && rhs.rowStride != 1)),
      narrowSize(fewRows ? problem.rows : problem.columns),
      wideSize(fewRows ? problem.columns : problem.rows), depth(problem.depth),
      narrow(fewRows ? lhs : rhs.transposed()), wide(fewRows ? rhs.transposed() : lhs),
      alpha(problem.alpha), addend(addend), out(out),
      group(narrowSize == 1 ? 1 : (narrowSize <= maxGroup / 2 ? maxGroup / 2 : maxGroup)),
      padded(roundUp(narrowSize, group)) {}

bool NarrowProduct::isWorthwhile() const {
  if (narrowSize > maxNarrow)
    return false;
  // A Gemm is at its best when the wide operand is a row-major `lhs`.
  if (wide.columnStride == 1)
    return depth >= 8 * lanes && (fewRows || narrowSize <= lanes);
  return wide.rowStride == 1 && depth >= rowsAtOnce && wideSize >= tileWidth;
}

Split NarrowProduct::split(int64_t batches, int threads) const {
  Split pieces = Split::atMost(wideSize, tileWidth, (halfBuffer / padded) - lanes);
  // Across depth, a piece is a run of memory, and had better be long.
  const int64_t tasks = threads == 1 ? 1 : threads * (wide.columnStride == 1 ? 2 : 1);
  const int64_t wanted = roundUp(pieces.count, divideUp(tasks, batches));
  pieces.count =
      maxsi(pieces.count, minsi(wanted, minsi(pieces.units(), wideSize * depth / elementsPerTask)));
  return pieces;
}

void NarrowProduct::run(Range piece, float *buffer) const {
  float *blocks = buffer + halfBuffer;
  write(piece,
        wide.columnStride == 1 ? sumAlongDepth(piece, buffer, blocks)
                               : sumAcrossDepth(piece, buffer, blocks),
        blocks);
}

Matrix<const float> NarrowProduct::sumAlongDepth(Range piece, float *sums, float *buffer) const {
  const auto add = group == 1          ? addDots<1>
                   : group == maxGroup ? addDots<maxGroup>
                                       : addDots<maxGroup / 2>;
  const Matrix<float> totals = {sums, padded};
  clear(sums, roundUp(piece.size, wideVectors) * padded);
  const Split steps = Split::atMost(depth, lanes, halfBuffer / padded);
  const Matrix<float> block = {buffer, roundUp(steps.longest(), lanes)};
  clear(buffer + (narrowSize * block.rowStride), (padded - narrowSize) * block.rowStride);
  for (int64_t step = 0; step < steps.count; ++step) {
    const Range part = steps[step];
    copyPadded(narrow.from(0, part.begin), narrowSize, part.size, block);
    for (int64_t i = 0; i < piece.size; i += wideVectors)
      for (int64_t j = 0; j < padded; j += group)
        add(block.from(j, 0), wide.from(piece.begin + i, part.begin), piece.size - i, part.size,
            totals.from(i, j));
  }
  return totals.transposed();
}

Matrix<const float> NarrowProduct::sumAcrossDepth(Range piece, float *sums, float *buffer) const {
  const auto add = group == 1          ? addMultiples<1>
                   : group == maxGroup ? addMultiples<maxGroup>
                                       : addMultiples<maxGroup / 2>;
  // The odd vector keeps the rows in different sets of the cache.
  const Matrix<float> totals = {sums, roundUp(piece.size, tileWidth) + lanes};
  const Matrix<float> block = {buffer, rowsAtOnce};
  const Matrix<float> edge = {buffer + (padded * rowsAtOnce), tileWidth};
  clear(sums, padded * totals.rowStride);
  clear(buffer, (padded + tileWidth) * rowsAtOnce);
  const int64_t tiles = piece.size / tileWidth;
  const int64_t whole = tiles * tileWidth;
  // A single row has few sums to load and store between steps, so shorter steps cost it little.
  const int64_t step = group == 1 ? rowsAtOnce / 2 : rowsAtOnce;
  for (int64_t k = 0; k < depth; k += step) {
    const int64_t count = minsi(step, depth - k);
    const Matrix<const float> rows = wide.from(piece.begin, k).transposed();
    copyBlock(narrow.from(0, k), narrowSize, count, block);
    for (int64_t j = 0; j < padded; j += group)
      add(&block(j, 0), rows, tiles, count, totals.from(j, 0));
    if (whole < piece.size) {
      copyPadded(rows.from(0, whole), count, piece.size - whole, edge);
      for (int64_t j = 0; j < padded; j += group)
        add(&block(j, 0), edge, 1, count, totals.from(j, whole));
    }
  }
  return totals;
}

void NarrowProduct::write(Range piece, Matrix<const float> sums, float *buffer) const {
  int64_t rows = fewRows ? narrowSize : piece.size;
  int64_t columns = fewRows ? piece.size : narrowSize;
  const auto partOf = [&](auto matrix) {
    return fewRows ? matrix.from(0, piece.begin) : matrix.from(piece.begin, 0);
  };
  sums = fewRows ? sums : sums.transposed();
  if (sums.columnStride != 1) {
    copyBlock(sums, rows, columns, {buffer, columns});
    sums = {buffer, columns};
  }
  const Matrix<float> result = partOf(out);
  Matrix<const float> added = addend.data != nullptr ? partOf(addend) : addend;
  if (added.data != nullptr && added.columnStride != 1) {
    copyBlock(added, rows, columns, result);
    added = result;
  }
  // Short rows that follow each other make one long one.
  if (sums.rowStride == columns && result.rowStride == columns &&
      (added.data == nullptr || added.rowStride == columns))
    columns *= std::exchange(rows, 1);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += lanes) {
      const int64_t count = minsi<int64_t>(columns - j, lanes);
      const Vector before = added.data != nullptr ? loadFirst(&added(i, j), count) : Vector{};
      storeFirst(&result(i, j), mulAdd(broadcast(alpha), loadFirst(&sums(i, j), count), before),
                 count);
    }
  }
}

} // namespace berth::cpu
