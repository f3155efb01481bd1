// Filters: a convolution's weight as the patches meet it, and its packing for the tiles.

#pragma once

#include "runtime/cpu/HalfVector.h"
#include "runtime/cpu/PairBlocks.h"
#include "runtime/cpu/Patches.h"
#include "runtime/cpu/WindowTile.h"

#include <span>

namespace berth::cpu {

/// The numbers after `count` are the strides of the weight's axes.
template <typename T>
struct Filters {
  /// Some filters of a group, in rows that come in the order of the chunk's columns. `Factor` is
  /// float, or else the Bf16 of a chunk with an even number of channels.
  template <typename Factor>
  PackedFilters<Factor> pack(int64_t number, const Chunk &chunk, Range some, float *buffer) const {
    const T *first = data + (number * group) + (some.begin * filter) +
                     (chunk.channels.begin * channel) + (chunk.rows.begin * row) +
                     (chunk.columns.begin * column);
    const int64_t channels = chunk.channels.size;
    const int64_t vectors = divideUp(some.size, lanes);
    const PackedFilters<Factor> out = {.data = reinterpret_cast<Factor *>(buffer),
                                       .width = math::minsi(vectors * lanes, panelWidth),
                                       .panelStride = chunk.depth() * panelWidth};
    if (chunk.depth() == channels && (channel == 1 || filter == 1)) {
      const Matrix<const T> matrix = {first, channel, filter};
      if constexpr (std::is_same_v<Factor, float>)
        packPanels(matrix, channels, some.size, buffer);
      else
        packPairs(matrix, channels, some.size, {out.data, out.width, out.panelStride});
      return out;
    }

    int64_t offsets[maxTileTaps];
    int64_t taps = 0;
    for (int64_t i = 0; i < chunk.rows.size; ++i)
      for (int64_t j = 0; j < chunk.columns.size; ++j)
        offsets[taps++] = (i * row) + (j * column);

    // Either way, the weight is read in the order in which it lies.
    const bool channelsInside = channel < filter;
    const int64_t steps = channels / inLane<Factor>;
    const int64_t ahead = channelsInside ? lanes * filter : 4 * channel;
    for (int64_t outer = 0; outer < (channelsInside ? vectors : steps); ++outer) {
      for (int64_t inner = 0; inner < (channelsInside ? steps : vectors); ++inner) {
        const int64_t c = (channelsInside ? inner : outer) * inLane<Factor>;
        const int64_t j = (channelsInside ? outer : inner) * lanes;
        packTaps<Factor>(first + (c * channel) + (j * filter), some.size - j,
                         {offsets, static_cast<size_t>(taps)}, ahead,
                         {out.at(c, j), channels * out.width});
      }
    }
    return out;
  }

  const T *data = nullptr;
  int64_t count = 0; ///< In each group.
  int64_t group = 0;
  int64_t filter = 0;
  int64_t channel = 0;
  int64_t row = 0;
  int64_t column = 0;

private:
  /// Writes a vector of up to `filters` filters for each tap of one channel, or of a pair of them.
  template <typename Factor>
  BERTH_INLINE void packTaps(const T *from, int64_t filters, std::span<const int64_t> offsets,
                             int64_t ahead, Matrix<Factor> to) const {
    for (int64_t tap = 0; tap < std::ssize(offsets);) {
      const int64_t start = offsets[tap];
      const int64_t span = math::minsi<int64_t>(offsets.back() + 1 - start, lanes);
      Vector square[lanes] = {};
      BERTH_UNROLL
      for (int j = 0; j < lanes; ++j) {
        for (int c = 0; c < inLane<Factor>; ++c)
          prefetch(from, start + (j * filter) + (c * channel) + ahead);
        if (j >= filters)
          continue;
        const T *run = from + start + (j * filter);
        if constexpr (std::is_same_v<Factor, float>)
          square[j] = loadFirst(run, span);
        else
          square[j] = __builtin_bit_cast(Vector, interleave(run, run + channel, span));
      }
      transpose(square);
      for (; tap < std::ssize(offsets) && offsets[tap] < start + lanes; ++tap)
        __builtin_memcpy(&to(tap, 0), &square[offsets[tap] - start], sizeof(Vector));
    }
  }
};

} // namespace berth::cpu
