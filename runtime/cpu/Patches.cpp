#include "runtime/cpu/Patches.h"

#include "runtime/cpu/HalfVector.h"

namespace berth::cpu {
namespace {

using math::minsi;

template <typename T>
BERTH_INLINE void copyRun(const T *from, int64_t count, float *to) {
  BERTH_NO_UNROLL
  for (; count >= lanes; count -= lanes, from += lanes, to += lanes)
    store(to, load(from));
  if (count > 0)
    storeFirst(to, loadFirst(from, count), count);
}

} // namespace

Patches Patches::of(const runtime::Window &window, const int64_t *imageSizes,
                    const int64_t *featureSizes, int64_t groups) {
  const auto walk = [&](int axis) {
    return Walk{.length = imageSizes[axis + 1],
                .pixels = featureSizes[axis + 1],
                .first = -window.before[axis],
                .stride = window.stride[axis],
                .taps = window.size[axis],
                .tapStride = window.dilation[axis]};
  };
  return {imageSizes[0], groups, imageSizes[3] / groups, walk(0), walk(1)};
}

template <typename T>
Matrix<const float> Patches::build(const T *image, int64_t group, Range some, const Chunk &chunk,
                                   float *buffer) const {
  const Matrix<float> out = {buffer, roundUp(chunk.depth(), lanes)};
  const int64_t firstChannel = (group * channels) + chunk.channels.begin;
  const int64_t run = chunk.channels.size;
  const int64_t columnStep = columns.tapStride * pixelStride();
  const int64_t rowStep = rows.tapStride * columns.length * pixelStride();
  const int64_t rowFloats = chunk.columns.size * run;

  forEach(some, [&](const Pixel &pixel, int64_t n) {
    const Range down = rows.inside(pixel.y, chunk.rows);
    const Range across = columns.inside(pixel.x, chunk.columns);
    float *to = &out(n, 0);
    if (down.size < chunk.rows.size || across.size < chunk.columns.size) {
      __builtin_memset(to, 0, out.rowStride * sizeof(float));
      if (across.size == 0)
        return;
      to += ((down.begin - chunk.rows.begin) * rowFloats) +
            ((across.begin - chunk.columns.begin) * run);
    }
    int64_t from = offset(pixel, down.begin, across.begin) + firstChannel;
    for (int64_t row = 0; row < down.size; ++row, from += rowStep, to += rowFloats) {
      if (columnStep == run) // Neighbouring taps are one run, as with the few channels of an image.
        copyRun(image + from, across.size * run, to);
      else
        for (int64_t column = 0; column < across.size; ++column)
          copyRun(image + from + (column * columnStep), run, to + (column * run));
    }
  });
  return out;
}

template <typename T>
Runs Patches::source(const T *image, int64_t group, Range some, const Chunk &chunk) const {
  const auto reach = [&](int64_t pixel) {
    const int64_t place = offset(pixelAt(pixel), chunk.rows.end() - 1, chunk.columns.end() - 1);
    return math::maxsi<int64_t>(
        0, minsi(place / pixelStride(), samples * rows.length * columns.length - 1));
  };
  if (some.size == 0)
    return {};
  const int64_t first = reach(some.begin - 1);
  const int64_t step = chunk.columns.size == 1 ? columns.stride : 1;
  const int64_t count = math::maxsi<int64_t>(0, reach(some.end() - 1) - first) / step;
  const T *start = image + (first * pixelStride()) + (group * channels) + chunk.channels.begin;
  const Matrix<const T> reached = {start, step * pixelStride()};
  return chunk.channels.size == reached.rowStride ? Runs::of(reached, 1, count * pixelStride())
                                                  : Runs::of(reached, count, chunk.channels.size);
}

BERTH_INSTANTIATE(&Patches::build<float>, &Patches::build<Bf16>, &Patches::build<F16>,
                  &Patches::source<float>, &Patches::source<Bf16>, &Patches::source<F16>);

Chunks::Chunks(const Patches &patches, int64_t maxDepth, int64_t maxTaps)
    : channels(patches.channels * patches.taps() <= maxDepth
                   ? Split{patches.channels, 1, 1}
                   : Split::atMost(patches.channels, floatsPerLine, maxDepth / patches.taps())),
      columns(
          Split::atMost(patches.columns.taps, 1, minsi(maxTaps, maxDepth / channels.longest()))),
      rows(Split::atMost(patches.rows.taps, 1,
                         minsi(maxTaps, maxDepth / channels.longest()) / columns.longest())) {}

} // namespace berth::cpu
