// What the compiler and the runtime must agree on about tensors that lie outside the arena's
// device.

#pragma once

#include <cstddef>

namespace berth::runtime {

/// The pinned memory through which a GPU reads and writes files.
inline constexpr size_t stagingBytes = size_t{8} << 20;

/// Each rank holds one run of a tensor's elements, this long but for the last. It depends only on
/// their count, so a weight and its optimizer's state divide alike.
constexpr size_t shardBytes(size_t bytes, size_t elementBytes, size_t ranks) {
  constexpr size_t unit = 16;
  return ((bytes / elementBytes) + (ranks * unit) - 1) / (ranks * unit) * unit * elementBytes;
}

} // namespace berth::runtime
