// convolution and convolutionInputGradient, as products of patches and a weight.
//
// The input gradient is itself a convolution of the cotangent. With a stride, the positions of
// each remainder are reached by their own subset of the taps, so each remainder is computed as a
// convolution of its own and no product is spent on zeros.

#include "runtime/cpu/Device.h"
#include "runtime/cpu/Patches.h"
#include "runtime/cpu/WindowTile.h"

#include <span>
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

/// The weight, as the patches meet it: these are the strides of its axes.
struct Filters {
  const float *data = nullptr;
  int64_t count = 0; ///< In each group.
  int64_t group = 0;
  int64_t filter = 0;
  int64_t channel = 0;
  int64_t row = 0;
  int64_t column = 0;
};

/// A result, and what is added to it, with a row for each pixel.
struct Destination {
  Matrix<float> out;
  Matrix<const float> addend;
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
class Correlation {
public:
  Correlation(const Patches &patches, const Filters &filters, const Destination &destination,
              const Placement &placement)
      : patches(patches), filters(filters), out(destination.out), addend(destination.addend),
        placement(placement) {}

  void run(Device &device, Workspace workspace) const {
    const ThreadShares shares(workspace, device.threads());
    if (patches.taps() == 0)
      copyAddend(device);
    else if (patches.channels == 1 && filters.count == 1 &&
             patches.taps() * lanes <= shares.floats())
      runDepthwise(device, shares);
    else
      runProducts(device, shares);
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
  void runProducts(Device &device, const ThreadShares &shares) const {
    const int64_t room = minsi(shares.floats(), maxPackedFloats);
    const int64_t fitting = room / panelWidth / floatsPerLine * floatsPerLine;
    const Chunks chunks(patches, minsi(WindowTile::maxChannels, fitting), WindowTile::maxTaps);

    Split pixels = Split::atMost(patches.pixels(), Gemm::builtRows, maxPixelsPerTask);
    Split columns = Split::atMost(filters.count, panelWidth, room / chunks.depth());
    splitForThreads({.batches = patches.groups,
                     .rows = pixels.size,
                     .columns = columns.size,
                     .depth = patches.taps() * patches.channels},
                    device.threads(), pixels, columns);
    const int64_t tasksPerGroup = pixels.count * columns.count;
    device.forEachTask(patches.groups * tasksPerGroup, [&](int64_t task, int thread) {
      for (int64_t number = 0; number < chunks.count() && !device.isAbandoned(); ++number)
        multiplyChunk(task / tasksPerGroup, pixels[task % tasksPerGroup / columns.count],
                      columns[task % columns.count], chunks[number], number == 0 ? addend : out,
                      shares.of(thread));
    });
  }

  void multiplyChunk(int64_t group, Range pixels, Range columns, const Chunk &chunk,
                     Matrix<const float> added, float *buffer) const {
    const Panels rhs = pack(group, chunk, columns, buffer);
    const int64_t column = (group * filters.count) + columns.begin;
    const float *image = patches.data + (group * patches.channels) + chunk.channels.begin;
    if (placement.consecutive && patches.rows.isIdentity() && patches.columns.isIdentity())
      return multiply(
          {.rows = pixels.size,
           .columns = columns.size,
           .depth = chunk.depth(),
           .lhs = Matrix<const float>{image, patches.pixelStride()}.from(pixels.begin, 0),
           .rhs = rhs,
           .addend = added.data != nullptr ? added.from(pixels.begin, column) : added,
           .out = out.from(pixels.begin, column)});

    WindowTile tile = {.image = image,
                       .channels = chunk.channels.size,
                       .pixelStep = patches.columns.stride * patches.pixelStride(),
                       .filters = rhs,
                       .columns = columns.size,
                       .rows = {}};
    int64_t *tapOffset = tile.tapOffsets;
    for (int64_t i = chunk.rows.begin; i < chunk.rows.end(); ++i)
      for (int64_t j = chunk.columns.begin; j < chunk.columns.end(); ++j)
        *tapOffset++ = patches.offset({}, i, j) - patches.offset({}, 0, 0);
    for (int64_t tap = 0; tile.tapOffsets + tap + 1 < tapOffset; ++tap)
      if (tile.tapOffsets[tap] + tile.channels == tile.tapOffsets[tap + 1])
        tile.adjoinsNext |= uint64_t{1} << tap;

    int64_t count = 0;
    patches.forEach(pixels, [&](const Pixel &pixel, int64_t n) {
      const int64_t row = placement(pixel);
      tile.rows[count++] = {.origin = patches.offset(pixel, 0, 0),
                            .inside = tapsInside(pixel, chunk),
                            .addend = added.data != nullptr ? &added(row, column) : nullptr,
                            .out = &out(row, column)};
      if (count == tileRows || n + 1 == pixels.size)
        tile.multiply(std::exchange(count, 0));
    });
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

  /// Panels whose rows come in the order of the chunk's columns.
  Panels pack(int64_t group, const Chunk &chunk, Range columns, float *buffer) const {
    const float *first = filters.data + (group * filters.group) + (columns.begin * filters.filter) +
                         (chunk.channels.begin * filters.channel) +
                         (chunk.rows.begin * filters.row) + (chunk.columns.begin * filters.column);
    const int64_t channels = chunk.channels.size;
    if (chunk.depth() == channels && (filters.channel == 1 || filters.filter == 1))
      return packPanels({first, filters.channel, filters.filter}, channels, columns.size, buffer);

    int64_t offsets[WindowTile::maxTaps];
    int64_t taps = 0;
    for (int64_t i = 0; i < chunk.rows.size; ++i)
      for (int64_t j = 0; j < chunk.columns.size; ++j)
        offsets[taps++] = (i * filters.row) + (j * filters.column);

    // Either way, the weight is read in the order in which it lies.
    const bool channelsInside = filters.channel < filters.filter;
    const int64_t vectors = divideUp(columns.size, lanes);
    const int64_t width = minsi(vectors * lanes, panelWidth);
    const int64_t panelStride = chunk.depth() * panelWidth;
    const int64_t ahead = channelsInside ? lanes * filters.filter : 4 * filters.channel;
    for (int64_t outer = 0; outer < (channelsInside ? vectors : channels); ++outer) {
      for (int64_t inner = 0; inner < (channelsInside ? channels : vectors); ++inner) {
        const int64_t channel = channelsInside ? inner : outer;
        const int64_t j = (channelsInside ? outer : inner) * lanes;
        packTaps(first + (channel * filters.channel) + (j * filters.filter), columns.size - j,
                 {offsets, static_cast<size_t>(taps)}, ahead,
                 {buffer + (j / panelWidth * panelStride) + (channel * width) + (j % panelWidth),
                  channels * width});
      }
    }
    return {.data = buffer, .rowStride = width, .panelStride = panelStride};
  }

  /// Writes a vector of up to `count` filters for each tap of one channel.
  BERTH_INLINE void packTaps(const float *from, int64_t count, std::span<const int64_t> offsets,
                             int64_t ahead, Matrix<float> to) const {
    for (int64_t tap = 0; tap < std::ssize(offsets);) {
      const int64_t start = offsets[tap];
      const int64_t span = minsi<int64_t>(offsets.back() + 1 - start, lanes);
      Vector square[lanes];
      const float *run = from + start;
      BERTH_UNROLL
      for (int j = 0; j < lanes; ++j) {
        prefetch(run, (j * filters.filter) + ahead);
        square[j] = j < count ? loadFirst(run + (j * filters.filter), span) : Vector{};
      }
      transpose(square);
      for (; tap < std::ssize(offsets) && offsets[tap] < start + lanes; ++tap)
        store(&to(tap, 0), square[offsets[tap] - start]);
    }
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
        copyPadded({filters.data + (strip.begin * filters.group) + (row * filters.row),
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
        const float *source = patches.data + patches.offset(pixel, row, column) + channel;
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
  Filters filters;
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

template <typename T>
void convolution(Device &device, const runtime::Window &window, const View<const T> &input,
                 const View<const T> &weight, const View<const T> &addend, const View<T> &out,
                 Workspace workspace) {
  const int64_t groups = input.sizes[3] / weight.sizes[1];
  const int64_t count = weight.sizes[0] / groups;
  const int64_t taps = window.size[0] * window.size[1];
  const Filters filters = {.data = weight.data,
                           .count = count,
                           .group = count * weight.sizes[1] * taps,
                           .filter = weight.sizes[1] * taps,
                           .channel = taps,
                           .row = window.size[1],
                           .column = 1};
  Correlation(Patches::of(window, input, out.sizes, groups), filters,
              destinationOf(device, addend, out),
              {.sample = out.sizes[1] * out.sizes[2], .row = out.sizes[2]})
      .run(device, workspace);
}

template <typename T>
void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const T> &dOut, const View<const T> &weight,
                              const View<const T> &addend, const View<T> &dInput,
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
      const Patches patches = {dOut.data, dOut.sizes[0], groups, channels, down.walk, across.walk};
      const int64_t firstTap = (down.firstTap * window.size[1]) + across.firstTap;
      const Filters filters = {.data = patches.taps() > 0 ? weight.data + firstTap : nullptr,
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
      Correlation(patches, filters, destination, placement).run(device, workspace);
    }
  }
}

BERTH_INSTANTIATE(&convolution<float>, &convolutionInputGradient<float>);

} // namespace berth::cpu
