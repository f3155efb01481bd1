// Windows: which pixels of an image and of its features meet, in convolution and pooling kernels.
//
// Pixels are numbered row-major over [batch, height, width], and taps over the window.

#pragma once

#include "runtime/abi/WindowAxis.h"

#include <cuda_runtime.h>

namespace berth::cuda {

struct Windows {
  Windows(const runtime::Window &window, const int64_t *imageSizes, const int64_t *featureSizes)
      : rows(window, 0, imageSizes, featureSizes), columns(window, 1, imageSizes, featureSizes),
        samples(imageSizes[0]), channels(imageSizes[3]), filters(featureSizes[3]) {}

  BERTH_INLINE int64_t taps() const { return rows.taps * columns.taps; }
  BERTH_INLINE int64_t imagePixels() const { return samples * rows.length * columns.length; }
  BERTH_INLINE int64_t featurePixels() const { return samples * rows.windows * columns.windows; }

  /// The pixel of the image under one tap of a pixel of the features, or -1 for padding.
  __device__ int64_t under(int64_t feature, int64_t tapRow, int64_t tapColumn) const {
    int64_t line = feature / columns.windows;
    int64_t y = rows.position(line % rows.windows, tapRow);
    int64_t x = columns.position(feature % columns.windows, tapColumn);
    if (!rows.contains(y) || !columns.contains(x))
      return -1;
    return (line / rows.windows * rows.length + y) * columns.length + x;
  }

  /// Calls `visit(tap, pixel)` for each pixel of the image in the window of a pixel of the
  /// features.
  template <typename Visit>
  __device__ void forEachTap(int64_t feature, const Visit &visit) const {
    int64_t line = feature / columns.windows;
    int64_t x = feature % columns.windows;
    int64_t firstLine = line / rows.windows * rows.length;
    rows.forEachTap(line % rows.windows, [&](int64_t i, int64_t row) {
      columns.forEachTap(x, [&](int64_t j, int64_t column) {
        visit(i * columns.taps + j, (firstLine + row) * columns.length + column);
      });
    });
  }

  /// Calls `visit(tap, pixel)` for each pixel of the features whose window covers one of the image.
  template <typename Visit>
  __device__ void forEachWindow(int64_t pixel, const Visit &visit) const {
    int64_t line = pixel / columns.length;
    int64_t x = pixel % columns.length;
    int64_t firstLine = line / rows.length * rows.windows;
    rows.forEachWindow(line % rows.length, [&](int64_t row, int64_t i) {
      columns.forEachWindow(x, [&](int64_t column, int64_t j) {
        visit(i * columns.taps + j, (firstLine + row) * columns.windows + column);
      });
    });
  }

  runtime::WindowAxis rows;
  runtime::WindowAxis columns;
  int64_t samples;
  int64_t channels; ///< Of the image.
  int64_t filters;  ///< The channels of the features.
};

} // namespace berth::cuda
