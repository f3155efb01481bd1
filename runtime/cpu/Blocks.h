// Copying and multiplying blocks that fit in a cache, on one thread. The matrix routines are loops
// around these.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/View.h"
#include "runtime/cpu/Vector.h"

namespace berth::cpu {

/// The register tile: this many rows of the result, by one panel of columns.
inline constexpr int tileRows = 6;
inline constexpr int tileVectors = vectorRegisters / 8;
inline constexpr int64_t panelWidth = tileVectors * lanes;

/// A narrow tile has few multiplications in a step, beside which the loop's own work shows.
inline constexpr int unrolledDepth = tileVectors > 2 ? 1 : 4;

inline constexpr int64_t floatsPerLine = 16;

constexpr int64_t divideUp(int64_t x, int64_t unit) { return (x + unit - 1) / unit; }
constexpr int64_t roundUp(int64_t x, int64_t unit) { return divideUp(x, unit) * unit; }

/// Asks the first or the second cache for `data[offset]`, which need not exist.
template <int Cache = 2, typename T>
BERTH_INLINE void prefetch(const T *data, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + (offset * sizeof(T));
  __builtin_prefetch(reinterpret_cast<const void *>(address), 0, 4 - Cache);
}

/// The same for a line that will be written. One that is only read first must be asked for again,
/// which takes long if a core with another last-level cache has had it.
template <typename T>
BERTH_INLINE void claim(T *data, int64_t offset) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(data) + (offset * sizeof(T));
#ifdef __x86_64__
  // No level of x86-64 lists it, so compilers would only read. A CPU that lacks it does nothing.
  asm("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void *>(address), 1);
#endif
}

template <typename T>
struct Matrix {
  T *data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 1;

  T &operator()(int64_t row, int64_t column) const {
    return data[(row * rowStride) + (column * columnStride)];
  }
  /// The part that starts at an element.
  Matrix from(int64_t row, int64_t column) const {
    return {&(*this)(row, column), rowStride, columnStride};
  }
  Matrix transposed() const { return {data, columnStride, rowStride}; }
  operator Matrix<const T>() const { return {data, rowStride, columnStride}; }
};

/// The matrix at a row-major position among the leading axes. It has no data if `view` has none.
template <typename T>
Matrix<T> matrixAt(const runtime::View<T> &view, int64_t batch) {
  if (view.data == nullptr)
    return {};
  T *data = view.data;
  for (int axis = view.rank - 3; axis >= 0; batch /= view.sizes[axis--])
    data += batch % view.sizes[axis] * view.strides[axis];
  const int last = view.rank - 1;
  return {data, view.strides[last - 1], view.sizes[last] == 1 ? 1 : view.strides[last]};
}

/// A right-hand side, as panels of `panelWidth` adjacent columns. Rows are read in whole vectors.
/// The default stride describes a row-major matrix.
struct Panels {
  const float *data = nullptr;
  int64_t rowStride = 0;
  int64_t panelStride = panelWidth;
};

/// Runs of adjacent floats, at equal distances.
struct Runs {
  const float *data = nullptr;
  int64_t count = 0;
  int64_t length = 0;
  int64_t stride = 0;

  /// The memory of a matrix that is row- or column-major.
  template <typename T>
  static Runs of(Matrix<T> matrix, int64_t rows, int64_t columns) {
    constexpr int64_t inFloat = sizeof(T) == 2 ? 2 : 1;
    const auto *data = reinterpret_cast<const float *>(matrix.data);
    return matrix.columnStride == 1
               ? Runs{data, rows, columns / inFloat, matrix.rowStride / inFloat}
               : Runs{data, columns, rows / inFloat, matrix.columnStride / inFloat};
  }
  /// One of `parts` nearly equal shares of the runs.
  Runs share(int64_t part, int64_t parts) const {
    const int64_t first = count * part / parts;
    return {data + (first * stride), (count * (part + 1) / parts) - first, length, stride};
  }
};

/// out = alpha * lhs @ rhs + addend.
struct BlockProduct {
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  Matrix<const float> lhs; ///< Any strides: its elements are read one by one.
  Panels rhs;
  float alpha = 1;
  Matrix<const float> addend = {}; ///< Optional, with any strides. May be exactly `out`.
  Matrix<float> out;               ///< Row-major.
  /// What is read next, to be fetched behind the arithmetic.
  Runs upcoming = {};
  /// The same for an `lhs` that was copied. Without it, each tile fetches the rows below its own.
  Runs upcomingLhs = {};
};

void multiply(const BlockProduct &product);

/// Copies a matrix with any strides into a row-major one.
void copyBlock(Matrix<const float> source, int64_t rows, int64_t columns, Matrix<float> out);

/// The same, and fills each row's last vector with zeros.
void copyPadded(Matrix<const float> source, int64_t rows, int64_t columns, Matrix<float> out);
void copyPadded(Matrix<const F16> source, int64_t rows, int64_t columns, Matrix<float> out);
void copyPadded(Matrix<const Bf16> source, int64_t rows, int64_t columns, Matrix<float> out);

/// Lays panels one after another in `buffer`, which holds `rows * roundUp(columns, panelWidth)`.
Panels packPanels(Matrix<const float> source, int64_t rows, int64_t columns, float *buffer);
Panels packPanels(Matrix<const F16> source, int64_t rows, int64_t columns, float *buffer);
Panels packPanels(Matrix<const Bf16> source, int64_t rows, int64_t columns, float *buffer);
/// The same, with each float rounded to `Half`.
template <typename Half>
Panels packRounded(Matrix<const float> source, int64_t rows, int64_t columns, float *buffer);

/// A workspace, as an equal share for each thread that starts on a cache line.
class ThreadShares {
public:
  ThreadShares(runtime::Workspace workspace, int threads)
      : data(static_cast<float *>(workspace.data)),
        share(static_cast<int64_t>(workspace.bytes / sizeof(float)) / threads / floatsPerLine *
              floatsPerLine) {}

  int64_t floats() const { return share; }
  float *of(int thread) const { return data + (thread * share); }

private:
  float *data;
  int64_t share;
};

} // namespace berth::cpu
