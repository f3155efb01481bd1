// convolution and convolutionInputGradient, as products of patches and a weight.
//
// The input gradient is itself a convolution of the cotangent. With a stride, the positions of
// each remainder are reached by their own subset of the taps, so each remainder is computed as a
// convolution of its own and no product is spent on zeros.

#include "runtime/cpu/Device.h"
#include "runtime/cpu/Filters.h"
#include "runtime/cpu/Prefetcher.h"

#include <utility>

namespace berth::cpu {
namespace {

using math::maxsi;
using math::minsi;

/// Packed filters leave most of the second cache to the images.
constexpr int64_t maxPackedFloats = (lanes == 16 ? 432 : 192) * 1024 / sizeof(float);
/// A task's part of the result should stay in the second cache from one chunk to the next.
constexpr int64_t maxPixelsPerTask = 32 * Gemm::builtRows;
/// Floats that a loop with little arithmetic should move before it is worth a thread.
constexpr int64_t floatsPerTask = 1 << 15;

/// A result, and what is added to it, with a row for each pixel.
struct Destination {
  Matrix<float> out;
  Matrix<const float> addend;

  WindowRow tileRow(int64_t row, int64_t origin, uint64_t inside) const {
    return {origin, inside, addend.data != nullptr ? &addend(row, 0) : nullptr, &out(row, 0)};
  }
};

/// The row of the destination that each pixel of the patches goes to.
struct Placement {
  int64_t first = 0;
  int64_t sample = 0;
  int64_t row = 0;
  int64_t column = 1;
  bool consecutive = true;

  int64_t operator()(const Pixel &pixel) const {
    return first + (pixel.sample * sample) + (pixel.y * row) + (pixel.x * column);
  }
};

/// out = patches @ filters + addend, in each group.
template <typename T>
class Correlation {
public:
  Correlation(const Patches &patches, const T *image, const Filters<T> &filters,
              const Destination &destination, const Placement &placement)
      : patches(patches), image(image), filters(filters), out(destination.out),
        addend(destination.addend), placement(placement) {}

  void run(Device &device, Workspace workspace) const {
    const ThreadShares shares(workspace, device.threads());
    if (patches.taps() == 0)
      copyAddend(device);
    else if (patches.channels == 1 && filters.count == 1 &&
             patches.taps() * lanes <= shares.floats())
      runDepthwise(device, shares);
    else if (!Widened<T> && patches.channels % inLane<T> == 0)
      runProducts<std::conditional_t<Widened<T>, float, T>>(device, shares);
    else
      runProducts<float>(device, shares);
  }

private:
  void copyAddend(Device &device) const {
    if (addend.data == out.data)
      return;
    const int64_t width = patches.groups * filters.count;
    parallelFor(device, patches.pixels(), divideUp(floatsPerTask, width),
                [&](int64_t begin, int64_t end) {
                  patches.forEach({begin, end - begin}, [&](const Pixel &pixel, int64_t) {
                    const int64_t row = placement(pixel);
                    if (addend.data != nullptr)
                      __builtin_memcpy(&out(row, 0), &addend(row, 0), width * sizeof(float));
                    else
                      __builtin_memset(&out(row, 0), 0, width * sizeof(float));
                  });
                });
  }

  // A thread's share holds one chunk of some filters.
  template <typename Factor>
  void runProducts(Device &device, const ThreadShares &shares) const {
    // Widening the patches for each block of filters costs more than spilling from a small cache.
    const int64_t room =
        std::is_same_v<Factor, T> ? minsi(shares.floats(), maxPackedFloats) : shares.floats();
    const int64_t fitting = room / panelWidth / floatsPerLine * floatsPerLine;
    const Chunks chunks(patches, minsi(maxTileDepth, fitting) * inLane<Factor>, maxTileTaps);

    Split pixels = Split::atMost(patches.pixels(), Gemm::builtRows, maxPixelsPerTask);
    Split columns =
        Split::atMost(filters.count, panelWidth, room * inLane<Factor> / chunks.depth());
    splitForThreads({.batches = patches.groups,
                     .rows = pixels.size,
                     .columns = columns.size,
                     .depth = patches.taps() * patches.channels},
                    device.threads(), pixels, columns);
    const int64_t tasksPerGroup = pixels.count * columns.count;
    device.forEachTask(patches.groups * tasksPerGroup, [&](int64_t task, int thread) {
      for (int64_t number = 0; number < chunks.count() && !device.isAbandoned(); ++number)
        multiplyChunk<Factor>(task / tasksPerGroup, pixels[task % tasksPerGroup / columns.count],
                              columns[task % columns.count], chunks[number],
                              number == 0 ? addend : out, shares.of(thread));
    });
  }

  template <typename Factor>
  void multiplyChunk(int64_t group, Range pixels, Range columns, const Chunk &chunk,
                     Matrix<const float> added, float *buffer) const {
    const int64_t column = (group * filters.count) + columns.begin;
    const Destination part = {out.from(0, column),
                              added.data != nullptr ? added.from(0, column) : added};
    WindowTile<Factor> tile = {.channels = chunk.channels.size,
                               .filters =
                                   filters.template pack<Factor>(group, chunk, columns, buffer),
                               .columns = columns.size,
                               .rows = {}};
    if constexpr (!std::is_same_v<Factor, T>) {
      multiplyWidened(tile, group, pixels, chunk, part);
    } else {
      tile.image = image + (group * patches.channels) + chunk.channels.begin;
      if (placement.consecutive && patches.isIdentity())
        multiplyMatrices(tile, pixels, part);
      else
        multiplyWindows(tile, pixels, chunk, part);
    }
  }

  void multiplyMatrices(const WindowTile<T> &tile, Range pixels, Destination part) const {
    const Matrix<const T> lhs =
        Matrix<const T>{tile.image, patches.pixelStride()}.from(pixels.begin, 0);
    const PackedFilters<T> rhs = tile.filters;
    const Matrix<const float> added =
        part.addend.data != nullptr ? part.addend.from(pixels.begin, 0) : part.addend;
    const Matrix<float> result = part.out.from(pixels.begin, 0);
    if constexpr (std::is_same_v<T, float>)
      multiply({.rows = pixels.size,
                .columns = tile.columns,
                .depth = tile.channels,
                .lhs = lhs,
                .rhs = {rhs.data, rhs.width, rhs.panelStride},
                .addend = added,
                .out = result});
    else
      multiplyPairs<float>({.rows = pixels.size,
                            .columns = tile.columns,
                            .depth = tile.channels,
                            .lhs = {lhs.data, lhs.rowStride},
                            .rhs = {rhs.data, rhs.width, rhs.panelStride},
                            .addend = added,
                            .out = result});
  }

  void multiplyWindows(WindowTile<T> &tile, Range pixels, const Chunk &chunk,
                       Destination part) const {
    tile.pixelStep = patches.columns.stride * patches.pixelStride();
    int64_t *tapOffset = tile.tapOffsets;
    for (int64_t i = chunk.rows.begin; i < chunk.rows.end(); ++i)
      for (int64_t j = chunk.columns.begin; j < chunk.columns.end(); ++j)
        *tapOffset++ = patches.offset({}, i, j) - patches.offset({}, 0, 0);
    for (int64_t tap = 0; tile.tapOffsets + tap + 1 < tapOffset; ++tap)
      if (tile.tapOffsets[tap] + tile.channels == tile.tapOffsets[tap + 1])
        tile.adjoinsNext |= uint64_t{1} << tap;

    int64_t count = 0;
    patches.forEach(pixels, [&](const Pixel &pixel, int64_t n) {
      tile.rows[count++] =
          part.tileRow(placement(pixel), patches.offset(pixel, 0, 0), tapsInside(pixel, chunk));
      if (count == tileRows || n + 1 == pixels.size)
        tile.multiply(std::exchange(count, 0));
    });
  }

  /// Halves that the tile cannot read where they lie are copied for it, as floats.
  void multiplyWidened(WindowTile<float> &tile, int64_t group, Range pixels, const Chunk &chunk,
                       Destination part) const {
    alignas(Vector) float built[tileRows * maxTileDepth];
    tile.image = built;
    for (int64_t tap = 0; tap < chunk.rows.size * chunk.columns.size; ++tap)
      tile.tapOffsets[tap] = tap * tile.channels;
    tile.adjoinsNext = ~uint64_t{0};
    for (int64_t first = pixels.begin; first < pixels.end(); first += tileRows) {
      const Range few = {first, minsi<int64_t>(tileRows, pixels.end() - first)};
      const int64_t stride = patches.build(image, group, few, chunk, built).rowStride;
      patches.forEach(few, [&](const Pixel &pixel, int64_t n) {
        tile.rows[n] = part.tileRow(placement(pixel), n * stride, tapsInside(pixel, chunk));
      });
      const Range next = {few.end(), minsi<int64_t>(tileRows, pixels.end() - few.end())};
      Prefetcher(patches.source(image, group, next, chunk), 1).round();
      tile.multiply(few.size);
    }
  }

  /// A bit for each tap of the chunk that is not on padding.
  uint64_t tapsInside(const Pixel &pixel, const Chunk &chunk) const {
    const Range down = patches.rows.inside(pixel.y, chunk.rows);
    const Range across = patches.columns.inside(pixel.x, chunk.columns);
    if (across.size == 0)
      return 0;
    const uint64_t line = ~uint64_t{0} >> (64 - across.size)
                                              << (across.begin - chunk.columns.begin);
    uint64_t bits = 0;
    for (int64_t row = down.begin; row < down.end(); ++row)
      bits |= line << ((row - chunk.rows.begin) * chunk.columns.size);
    return bits;
  }

  // With one channel and one filter to a group there is no product: vectors run across groups.
  void runDepthwise(Device &device, const ThreadShares &shares) const {
    const Split strips = Split::atMost(patches.groups, lanes, shares.floats() / patches.taps());
    const Split pixels =
        Split::atMost(patches.pixels(), 1, maxsi<int64_t>(256, floatsPerTask / strips.longest()));
    device.forEachTask(strips.count * pixels.count, [&](int64_t task, int thread) {
      const Range strip = strips[task % strips.count];
      const Matrix<float> weights = {shares.of(thread), roundUp(strip.size, lanes)};
      for (int64_t row = 0; row < patches.rows.taps; ++row)
        copyPadded(
            Matrix<const T>{filters.data + (strip.begin * filters.group) + (row * filters.row),
                            filters.column, filters.group},
            patches.columns.taps, strip.size, weights.from(row * patches.columns.taps, 0));

      patches.forEach(pixels[task / strips.count], [&](const Pixel &pixel, int64_t) {
        int64_t j = 0;
        for (; j + (4 * lanes) <= strip.size; j += 4 * lanes)
          sumTaps<4>(pixel, strip.begin + j, lanes, weights.from(0, j));
        for (; j < strip.size; j += lanes)
          sumTaps<1>(pixel, strip.begin + j, minsi<int64_t>(lanes, strip.size - j),
                     weights.from(0, j));
      });
    });
  }

  /// Each vector has `count` channels.
  template <int Vectors>
  BERTH_INLINE void sumTaps(const Pixel &pixel, int64_t channel, int64_t count,
                            Matrix<const float> weights) const {
    const Range down = patches.rows.inside(pixel.y, {0, patches.rows.taps});
    const Range across = patches.columns.inside(pixel.x, {0, patches.columns.taps});
    Vector sums[Vectors] = {};
    for (int64_t row = down.begin; row < down.end(); ++row) {
      for (int64_t column = across.begin; column < across.end(); ++column) {
        const T *source = image + patches.offset(pixel, row, column) + channel;
        const float *weight = &weights((row * patches.columns.taps) + column, 0);
        BERTH_UNROLL
        for (int j = 0; j < Vectors; ++j)
          sums[j] =
              mulAdd(loadFirst(source + (j * lanes), count), load(weight + (j * lanes)), sums[j]);
      }
    }
    const int64_t row = placement(pixel);
    BERTH_UNROLL
    for (int j = 0; j < Vectors; ++j) {
      if (addend.data != nullptr)
        sums[j] += loadFirst(&addend(row, channel + (j * lanes)), count);
      storeFirst(&out(row, channel + (j * lanes)), sums[j], count);
    }
  }

  Patches patches;
  const T *image;
  Filters<T> filters;
  Matrix<float> out;
  Matrix<const float> addend;
  Placement placement;
};

/// An addend that is no matrix of pixels by adjacent channels is first copied to `out`.
Destination destinationOf(Device &device, const View<const float> &addend, const View<float> &out) {
  const int64_t *sizes = out.sizes;
  const Matrix<float> result = {out.data, sizes[3]};
  if (addend.data == nullptr)
    return {result, {}};

  const int innermost = sizes[2] > 1 ? 2 : static_cast<int>(sizes[1] > 1);
  const int64_t pixelStride = addend.strides[innermost];
  bool isMatrix = sizes[3] == 1 || addend.strides[3] == 1;
  for (int64_t axis = 2, stride = pixelStride; axis >= 0; stride *= sizes[axis--])
    isMatrix &= sizes[axis] == 1 || addend.strides[axis] == stride;
  if (isMatrix)
    return {result, {addend.data, pixelStride}};

  const int64_t grain = divideUp(floatsPerTask, sizes[2] * sizes[3]);
  parallelFor(device, sizes[0] * sizes[1], grain, [&](int64_t begin, int64_t end) {
    for (int64_t line = begin; line < end; ++line)
      copyBlock({addend.data + (line / sizes[1] * addend.strides[0]) +
                     (line % sizes[1] * addend.strides[1]),
                 addend.strides[2], addend.strides[3]},
                sizes[2], sizes[3], result.from(line * sizes[2], 0));
  });
  return {result, result};
}

/// How the image's positions `remainder`, `remainder + stride`, ... read the cotangent.
struct Phase {
  Phase(const runtime::Window &window, int axis, int64_t remainder, int64_t length,
        int64_t windows) {
    const int64_t stride = window.stride[axis];
    const int64_t dilation = window.dilation[axis];
    while (tapStep * dilation % stride != 0)
      ++tapStep;
    const auto distance = [&] { return remainder + window.before[axis] - (firstTap * dilation); };
    while (firstTap < window.size[axis] && distance() % stride != 0)
      ++firstTap;
    walk = {.length = windows,
            .pixels = divideUp(length - remainder, stride),
            .first = distance() / stride,
            .taps = divideUp(window.size[axis] - firstTap, tapStep),
            .tapStride = -tapStep * dilation / stride};
  }

  /// The weight's taps that reach them.
  int64_t firstTap = 0;
  int64_t tapStep = 1;
  Walk walk;
};

} // namespace

template <typename T, typename Out>
void convolution(Device &device, const runtime::Window &window, const View<const T> &input,
                 const View<const T> &weight, const View<const Out> &addend, const View<Out> &out,
                 Workspace workspace) {
  const int64_t groups = input.sizes[3] / weight.sizes[1];
  const int64_t count = weight.sizes[0] / groups;
  const int64_t taps = window.size[0] * window.size[1];
  const Filters<T> filters = {.data = weight.data,
                              .count = count,
                              .group = count * weight.sizes[1] * taps,
                              .filter = weight.sizes[1] * taps,
                              .channel = taps,
                              .row = window.size[1],
                              .column = 1};
  Correlation<T>(Patches::of(window, input.sizes, out.sizes, groups), input.data, filters,
                 destinationOf(device, addend, out),
                 {.sample = out.sizes[1] * out.sizes[2], .row = out.sizes[2]})
      .run(device, workspace);
}

template <typename T, typename Out>
void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const T> &dOut, const View<const T> &weight,
                              const View<const Out> &addend, const View<Out> &dInput,
                              Workspace workspace) {
  const int64_t height = dInput.sizes[1];
  const int64_t width = dInput.sizes[2];
  const int64_t groups = dInput.sizes[3] / weight.sizes[1];
  const int64_t channels = weight.sizes[0] / groups;
  const int64_t taps = window.size[0] * window.size[1];
  const Destination destination = destinationOf(device, addend, dInput);

  for (int64_t y = 0; y < minsi(window.stride[0], height); ++y) {
    const Phase down(window, 0, y, height, dOut.sizes[1]);
    for (int64_t x = 0; x < minsi(window.stride[1], width); ++x) {
      const Phase across(window, 1, x, width, dOut.sizes[2]);
      const Patches patches = {dOut.sizes[0], groups, channels, down.walk, across.walk};
      const int64_t firstTap = (down.firstTap * window.size[1]) + across.firstTap;
      const Filters<T> filters = {.data = patches.taps() > 0 ? weight.data + firstTap : nullptr,
                                  .count = weight.sizes[1],
                                  .group = channels * weight.sizes[1] * taps,
                                  .filter = taps,
                                  .channel = weight.sizes[1] * taps,
                                  .row = down.tapStep * window.size[1],
                                  .column = across.tapStep};
      const Placement placement = {.first = (y * width) + x,
                                   .sample = height * width,
                                   .row = window.stride[0] * width,
                                   .column = window.stride[1],
                                   .consecutive = window.stride[0] * window.stride[1] == 1};
      Correlation<T>(patches, dOut.data, filters, destination, placement).run(device, workspace);
    }
  }
}

BERTH_INSTANTIATE(&convolution<float, float>, &convolution<Bf16, float>, &convolution<F16, float>,
                  &convolutionInputGradient<float, float>, &convolutionInputGradient<Bf16, float>,
                  &convolutionInputGradient<F16, float>);

} // namespace berth::cpu
