// WindowAxis: where the windows of a convolution or a pooling lie along one axis, on any target.

#pragma once

#include "runtime/abi/Math.h"
#include "runtime/abi/Routines.h"

namespace berth::runtime {

struct WindowAxis {
  /// `axis` is 0 for height and 1 for width. The sizes are those of whole tensors.
  WindowAxis(const Window &window, int axis, const int64_t *imageSizes, const int64_t *featureSizes)
      : length(imageSizes[axis + 1]), windows(featureSizes[axis + 1]), taps(window.size[axis]),
        stride(window.stride[axis]), before(window.before[axis]), dilation(window.dilation[axis]) {}

  BERTH_INLINE int64_t position(int64_t window, int64_t tap) const {
    return (window * stride) - before + (tap * dilation);
  }
  BERTH_INLINE bool contains(int64_t place) const { return place >= 0 && place < length; }

  /// Calls `visit(tap, position)` for each tap of a window that is not on padding, in order.
  template <typename Visit>
  BERTH_INLINE void forEachTap(int64_t window, const Visit &visit) const {
    for (int64_t tap = 0; tap < taps; ++tap)
      if (const int64_t place = position(window, tap); contains(place))
        visit(tap, place);
  }

  /// Calls `visit(window, tap)` for each window that has a tap on a position, last window first.
  template <typename Visit>
  BERTH_INLINE void forEachWindow(int64_t place, const Visit &visit) const {
    const int64_t nearest = (place + before) / stride;
    for (int64_t window = nearest < windows ? nearest : windows - 1; window >= 0; --window) {
      const int64_t distance = place - position(window, 0);
      if (distance > (taps - 1) * dilation)
        return;
      if (dilation == 1)
        visit(window, distance);
      else if (distance % dilation == 0)
        visit(window, distance / dilation);
    }
  }

  int64_t length;
  int64_t windows;
  int64_t taps;
  int64_t stride;
  int64_t before;
  int64_t dilation;
};

} // namespace berth::runtime
