// The shapes of a quantized matrix. runtime/Quantization.h has the same formats.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::graph {

/// The elements of a row that share a scale.
inline constexpr int64_t quantizationBlock = 64;

constexpr int64_t bytesPerBlock(Quantization format) {
  return format == Quantization::nf4 ? quantizationBlock / 2 : quantizationBlock;
}

constexpr int64_t blocksFor(int64_t elements) {
  return (elements + quantizationBlock - 1) / quantizationBlock;
}

} // namespace berth::graph
