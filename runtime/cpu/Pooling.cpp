// Max and average pooling. Vectors run across channels, and each result is written by one thread:
// backward gathers from the windows that cover a position.

#include "runtime/abi/WindowAxis.h"
#include "runtime/cpu/Blocks.h"
#include "runtime/cpu/Device.h"

#include <bit>

namespace berth::cpu {
namespace {

using math::minsi;

static_assert(std::endian::native == std::endian::little, "words of winners are read as bytes");

/// Channels are taken a word of winners at a time.
constexpr int64_t strip = 32;
constexpr int stripVectors = strip / lanes;
constexpr int64_t floatsPerTask = 1 << 15;

class Pooling {
public:
  Pooling(const runtime::Window &window, const int64_t *imageSizes, const int64_t *featureSizes)
      : rows(window, 0, imageSizes, featureSizes), columns(window, 1, imageSizes, featureSizes),
        channels(imageSizes[3]) {}

  /// Calls `visit(sample, y, x, pixel)` for each pixel of `result`.
  template <typename Visit>
  void forEachPixel(Device &device, const View<float> &result, const Visit &visit) const {
    const int64_t height = result.sizes[1];
    const int64_t width = result.sizes[2];
    parallelFor(device, result.sizes[0] * height, divideUp(floatsPerTask, width * channels),
                [&](int64_t begin, int64_t end) {
                  for (int64_t line = begin; line < end; ++line)
                    for (int64_t x = 0; x < width; ++x)
                      visit(line / height, line % height, x, (line * width) + x);
                });
  }

  /// Calls `visit(tap, pixel)` for each pixel of the image in one window.
  template <typename Visit>
  BERTH_INLINE void forEachTap(int64_t sample, int64_t y, int64_t x, const Visit &visit) const {
    rows.forEachTap(y, [&](int64_t i, int64_t row) {
      columns.forEachTap(x, [&](int64_t j, int64_t column) {
        visit((i * columns.taps) + j, (((sample * rows.length) + row) * columns.length) + column);
      });
    });
  }

  /// Calls `visit(tap, pixel)` for each pixel of the features whose window covers one position.
  template <typename Visit>
  BERTH_INLINE void forEachWindow(int64_t sample, int64_t y, int64_t x, const Visit &visit) const {
    rows.forEachWindow(y, [&](int64_t row, int64_t i) {
      columns.forEachWindow(x, [&](int64_t column, int64_t j) {
        visit((i * columns.taps) + j, (((sample * rows.windows) + row) * columns.windows) + column);
      });
    });
  }

  /// Each pixel of `out` is the mean, over a whole window, of the pixels that `forEach` names.
  template <typename ForEach>
  void average(Device &device, const float *source, const View<float> &out,
               const ForEach &forEach) const {
    const auto taps = static_cast<float>(rows.taps * columns.taps);
    forEachPixel(device, out, [&](int64_t sample, int64_t y, int64_t x, int64_t pixel) {
      float *sums = out.data + (pixel * channels);
      __builtin_memset(sums, 0, channels * sizeof(float));
      forEach(sample, y, x, [&](int64_t, int64_t other) {
        const float *terms = source + (other * channels);
        BERTH_SIMD
        for (int64_t c = 0; c < channels; ++c)
          sums[c] += terms[c];
      });
      BERTH_SIMD
      for (int64_t c = 0; c < channels; ++c)
        sums[c] /= taps;
    });
  }

  runtime::WindowAxis rows;
  runtime::WindowAxis columns;
  int64_t channels;
};

/// Calls `visit(first, count)` for each strip. A whole one has a constant count, which unrolls.
template <typename Visit>
BERTH_INLINE void forEachStrip(int64_t channels, const Visit &visit) {
  int64_t first = 0;
  for (; first + strip <= channels; first += strip)
    visit(first, std::integral_constant<int64_t, strip>());
  if (first < channels)
    visit(first, channels - first);
}

} // namespace

void maxPool(Device &device, const runtime::Window &window, const View<const float> &input,
             const View<float> &out, const View<int8_t> &winners, Workspace) {
  const Pooling pooling(window, input.sizes, out.sizes);
  const int64_t channels = pooling.channels;
  const int64_t planes = winners.sizes[3];
  const int64_t bytes = winners.sizes[4];
  pooling.forEachPixel(device, out, [&](int64_t sample, int64_t y, int64_t x, int64_t pixel) {
    forEachStrip(channels, [&](int64_t first, auto count) {
      Vector best[stripVectors];
      IntVector winner[stripVectors];
      for (int j = 0; j < stripVectors; ++j) {
        best[j] = broadcast(-math::infinity<float>);
        winner[j] = IntVector{} - 1;
      }
      pooling.forEachTap(sample, y, x, [&](int64_t tap, int64_t source) {
        BERTH_UNROLL
        for (int j = 0; j < stripVectors; ++j) {
          if (j * lanes >= count)
            break;
          const Vector value = loadFirst(input.data + (source * channels) + first + (j * lanes),
                                         minsi<int64_t>(lanes, count - (j * lanes)));
          const IntVector wins = (value > best[j]) | (value != value) | (winner[j] < 0);
          best[j] = wins ? value : best[j];
          winner[j] = wins ? IntVector{} + static_cast<int32_t>(tap) : winner[j];
        }
      });
      for (int j = 0; j < stripVectors && j * lanes < count; ++j)
        storeFirst(out.data + (pixel * channels) + first + (j * lanes), best[j],
                   minsi<int64_t>(lanes, count - (j * lanes)));
      for (int plane = 0; plane < planes; ++plane) {
        uint32_t word = 0;
        for (int j = 0; j < stripVectors; ++j)
          word |= packSigns(winner[j] << (31 - plane)) << (j * lanes);
        __builtin_memcpy(winners.data + (((pixel * planes) + plane) * bytes) + (first / 8), &word,
                         divideUp(count, 8));
      }
    });
  });
}

void maxPoolBackward(Device &device, const runtime::Window &window, const View<const float> &dOut,
                     const View<const int8_t> &winners, const View<float> &dInput, Workspace) {
  const Pooling pooling(window, dInput.sizes, dOut.sizes);
  const int64_t channels = pooling.channels;
  const int64_t planes = winners.sizes[3];
  const int64_t bytes = winners.sizes[4];
  pooling.forEachPixel(device, dInput, [&](int64_t sample, int64_t y, int64_t x, int64_t pixel) {
    float *sums = dInput.data + (pixel * channels);
    __builtin_memset(sums, 0, channels * sizeof(float));
    pooling.forEachWindow(sample, y, x, [&](int64_t tap, int64_t source) {
      forEachStrip(channels, [&](int64_t first, auto count) {
        uint32_t lost = 0;
        for (int plane = 0; plane < planes; ++plane) {
          uint32_t word = 0;
          __builtin_memcpy(&word,
                           winners.data + (((source * planes) + plane) * bytes) + (first / 8),
                           divideUp(count, 8));
          lost |= word ^ -static_cast<uint32_t>((tap >> plane) & 1);
        }
        const float *terms = dOut.data + (source * channels) + first;
        // GCC drops a loop's annotation if its condition calls a conversion.
        const int64_t width = count;
        BERTH_SHORT_SIMD
        for (int c = 0; c < width; ++c)
          sums[first + c] += ((lost >> c) & 1U) != 0 ? 0.0F : terms[c];
      });
    });
  });
}

void averagePool(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<float> &out, Workspace) {
  const Pooling pooling(window, input.sizes, out.sizes);
  pooling.average(device, input.data, out,
                  [&](auto... arguments) { pooling.forEachTap(arguments...); });
}

void averagePoolBackward(Device &device, const runtime::Window &window,
                         const View<const float> &dOut, const View<float> &dInput, Workspace) {
  const Pooling pooling(window, dInput.sizes, dOut.sizes);
  pooling.average(device, dOut.data, dInput,
                  [&](auto... arguments) { pooling.forEachWindow(arguments...); });
}

} // namespace berth::cpu
