// The register tile for convolutions, which reads its patches where they lie in the image.
//
// Going through a pointer for each pixel and tap follows Dukhan, "The Indirect Convolution
// Algorithm". Here the pointers are worked out on the way, so they need no memory.

#pragma once

#include "runtime/cpu/Blocks.h"

namespace berth::cpu {

inline constexpr int64_t maxTileTaps = 64;
/// Of floats or pairs, in the taps of one tile together.
inline constexpr int64_t maxTileDepth = 576;

/// How many channels a tile multiplies in each lane at once: a float, or a pair of bf16.
template <typename Factor>
inline constexpr int inLane = std::is_same_v<Factor, float> ? 1 : 2;

/// Panels of up to `panelWidth` filters, with a row for each channel, or each pair, of each tap.
template <typename Factor>
struct PackedFilters {
  Factor *data = nullptr;
  int64_t width = 0;
  int64_t panelStride = 0;

  Factor *at(int64_t depth, int64_t filter) const {
    return data + (filter / panelWidth * panelStride) + (depth * width) +
           (filter % panelWidth * inLane<Factor>);
  }
};

/// A pixel of a tile.
struct WindowRow {
  int64_t origin = 0;            ///< Where in the image its first tap would lie.
  uint64_t inside = 0;           ///< A bit for each tap that is not on padding.
  const float *addend = nullptr; ///< Optional. May be exactly `out`.
  float *out = nullptr;
};

/// For a few pixels: out = patches @ filters + addend. In bf16, `channels` is even.
template <typename Factor>
struct WindowTile {
  /// Multiplies the first `count` rows.
  void multiply(int64_t count) const;

  const Factor *image = nullptr;
  int64_t tapOffsets[maxTileTaps] = {};
  /// A bit for each tap whose channels run straight on into the next tap's. Such taps are taken as
  /// one, which matters when channels are as few as an image's.
  uint64_t adjoinsNext = 0;
  int64_t channels = 0;
  /// From one pixel's origin to the next one's, as a rule. Only prefetches rely on it.
  int64_t pixelStep = 0;
  PackedFilters<Factor> filters;
  int64_t columns = 0;
  WindowRow rows[tileRows];
};

} // namespace berth::cpu
