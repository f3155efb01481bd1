// Patches: the matrix that makes a convolution a product. It never exists whole.
//
// It has a row for each pixel of the result, which holds what that pixel's window reads: tap after
// tap, and in each tap a run of channels.

#pragma once

#include "runtime/abi/Routines.h"
#include "runtime/cpu/Gemm.h"

namespace berth::cpu {

/// Along one axis, tap t of pixel p reads position `first + p * stride + t * tapStride`.
struct Walk {
  int64_t length = 0; ///< Positions outside [0, length) read as zero.
  int64_t pixels = 0;
  int64_t first = 0;
  int64_t stride = 1;
  int64_t taps = 0;
  int64_t tapStride = 1; ///< May be negative.

  int64_t position(int64_t pixel, int64_t tap) const {
    return first + (pixel * stride) + (tap * tapStride);
  }

  /// Those of `some` taps that read no padding.
  Range inside(int64_t pixel, Range some) const {
    const auto isPadding = [&](int64_t tap) {
      return static_cast<uint64_t>(position(pixel, tap)) >= static_cast<uint64_t>(length);
    };
    for (; some.size > 0 && isPadding(some.begin); --some.size)
      ++some.begin;
    while (some.size > 0 && isPadding(some.end() - 1))
      --some.size;
    return some;
  }

  bool isIdentity() const { return taps == 1 && first == 0 && stride == 1 && pixels == length; }
};

struct Pixel {
  int64_t sample = 0;
  int64_t y = 0;
  int64_t x = 0;
};

/// A block of the matrix's columns: some channels, in a rectangle of taps.
struct Chunk {
  Range rows;
  Range columns;
  Range channels;

  int64_t depth() const { return rows.size * columns.size * channels.size; }
};

/// Of an image that is row-major [samples, rows, columns, groups, channels].
struct Patches {
  /// What the windows of a convolution from an image to features read.
  static Patches of(const runtime::Window &window, const int64_t *imageSizes,
                    const int64_t *featureSizes, int64_t groups);

  int64_t pixels() const { return samples * rows.pixels * columns.pixels; }
  int64_t taps() const { return rows.taps * columns.taps; }
  int64_t pixelStride() const { return groups * channels; }
  /// Whether the image itself is the matrix.
  bool isIdentity() const { return rows.isIdentity() && columns.isIdentity(); }

  Pixel pixelAt(int64_t number) const {
    const int64_t line = number / columns.pixels;
    return {line / rows.pixels, line % rows.pixels, number % columns.pixels};
  }

  /// The offset in the image of a tap's first channel.
  int64_t offset(const Pixel &pixel, int64_t row, int64_t column) const {
    const int64_t line = (pixel.sample * rows.length) + rows.position(pixel.y, row);
    return ((line * columns.length) + columns.position(pixel.x, column)) * pixelStride();
  }

  /// Calls `visit(pixel, n)` for the nth of `some` pixels.
  template <typename Visit>
  BERTH_INLINE void forEach(Range some, const Visit &visit) const {
    Pixel pixel = pixelAt(some.begin);
    for (int64_t n = 0; n < some.size; ++n) {
      visit(pixel, n);
      if (++pixel.x == columns.pixels)
        pixel =
            pixel.y + 1 == rows.pixels ? Pixel{pixel.sample + 1} : Pixel{pixel.sample, pixel.y + 1};
    }
  }

  /// Writes a block in `buffer`, in rows of `roundUp(chunk.depth(), lanes)` floats.
  template <typename T>
  Matrix<const float> build(const T *image, int64_t group, Range some, const Chunk &chunk,
                            float *buffer) const;
  /// Roughly the memory that such a block reads and the one before it did not.
  template <typename T>
  Runs source(const T *image, int64_t group, Range some, const Chunk &chunk) const;

  int64_t samples = 0;
  int64_t groups = 1;
  int64_t channels = 0;
  Walk rows;
  Walk columns;
};

/// Cuts a group's columns into chunks. It keeps whole windows if it can, since a weight's taps lie
/// together.
class Chunks {
public:
  /// `maxDepth` is a multiple of a cache line.
  Chunks(const Patches &patches, int64_t maxDepth, int64_t maxTaps);

  int64_t count() const { return rows.count * columns.count * channels.count; }
  /// A whole number of vectors that no chunk exceeds.
  int64_t depth() const {
    return roundUp(rows.longest() * columns.longest() * channels.longest(), floatsPerLine);
  }
  Chunk operator[](int64_t number) const {
    return {rows[number / columns.count % rows.count], columns[number % columns.count],
            channels[number / columns.count / rows.count]};
  }

private:
  Split channels;
  Split columns;
  Split rows;
};

} // namespace berth::cpu
