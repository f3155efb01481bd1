// BlockCodes: an optimizer's state in 8 bits, as bitsandbytes keeps it.
//
// Each run of 256 elements shares its largest magnitude. A code numbers one of 256 levels in
// [-1, 1] or [0, 1]: the middles of 2^i equal steps from 0.1 to 1 (twice as many without a sign),
// times 10^(i - 6), for i from 0 to 6, and also 0 and 1. From Dettmers et al., "8-bit Optimizers
// via Block-wise Quantization" (2022).

#pragma once

#include "dialects/graph/Formulas.h"

namespace berth::optimizer {

class BlockCodes {
public:
  static constexpr int64_t blockSize = 256;

  explicit BlockCodes(bool hasSign) : hasSign(hasSign) {}

  /// As f32, in the shape of the codes, which are i8 with the bits of their numbers.
  graph::Expr decode(graph::Expr codes, graph::Expr largest) const;
  /// The codes of the nearest levels, and the largest magnitude of each block.
  std::pair<graph::Expr, graph::Expr> encode(graph::Expr values) const;

private:
  /// Ascending.
  llvm::SmallVector<float> positiveLevels() const;
  int64_t stepsIn(int decade) const { return int64_t{hasSign ? 1 : 2} << decade; }
  /// As a float: 0 for the level 0, then 1 for the first positive one, and so on.
  graph::Expr nearestTo(graph::Expr magnitude) const;

  bool hasSign;
};

} // namespace berth::optimizer
