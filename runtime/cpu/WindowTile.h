// The register tile for convolutions, which reads its patches where they lie in the image.
//
// Going through a pointer for each pixel and tap follows Dukhan, "The Indirect Convolution
// Algorithm". Here the pointers are worked out on the way, so they need no memory.

#pragma once

#include "runtime/cpu/Blocks.h"

namespace berth::cpu {

/// For a few pixels: out = patches @ filters + addend.
struct WindowTile {
  static constexpr int64_t maxTaps = 64;
  static constexpr int64_t maxChannels = 576;

  struct Row {
    int64_t origin = 0;            ///< Where in `image` its first tap would lie.
    uint64_t inside = 0;           ///< A bit for each tap that is not on padding.
    const float *addend = nullptr; ///< Optional. May be exactly `out`.
    float *out = nullptr;
  };

  /// Multiplies the first `count` rows.
  void multiply(int64_t count) const;

  const float *image = nullptr;
  int64_t tapOffsets[maxTaps] = {};
  /// A bit for each tap whose channels run straight on into the next tap's. Such taps are taken as
  /// one, which matters when channels are as few as an image's.
  uint64_t adjoinsNext = 0;
  int64_t channels = 0;
  /// From one pixel's origin to the next one's, as a rule. Only prefetches rely on it.
  int64_t pixelStep = 0;
  /// A row for each channel of each tap.
  Panels filters;
  int64_t columns = 0;
  Row rows[tileRows];
};

} // namespace berth::cpu
