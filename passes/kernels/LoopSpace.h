// LoopSpace: a nest of loops that splits on demand, so that index arithmetic stays linear.
//
// Reading a [6, 4] tensor through a reshape to [24] divides a counter by 4. Splitting its loop in
// two, of 6 and of 4, makes the quotient and the remainder plain counters.

#pragma once

#include "dialects/Tensors.h"
#include "dialects/graph/ElementBuilder.h"

namespace berth::kernels {

class LoopSpace {
public:
  using Index = graph::Index;
  using Division = graph::IndexAlgebra::Division;

  /// Both ends are included.
  struct Range {
    Size lowest;
    Size highest;
  };

  /// Loop `i` counts up to `sizes[i]`.
  explicit LoopSpace(llvm::ArrayRef<Size> sizes);

  /// The same number, in terms of loops that are whole and have more than one iteration.
  Index normalize(Index index) const;
  Range range(const Index &index) const;

  /// `index = quotient * divisor + remainder`, with a remainder that is never negative and as small
  /// as splitting loops can make it. The division is exact if it stays below the divisor.
  Division divide(const Index &index, Size divisor);

  /// The loops that a loop has been split into, outermost first, without those of one iteration.
  llvm::SmallVector<unsigned> parts(unsigned loop) const;
  Size size(unsigned loop) const { return loops[loop].size; }

  static Size stride(const Index &normalized, unsigned loop) {
    return loop < normalized.strides.size() ? normalized.strides[loop] : 0;
  }

private:
  struct Loop {
    Size size = 1;
    /// Once it is split, its outer part, which the inner one follows. Never 0.
    unsigned outer = 0;
  };

  void splitAtMultiples(const Index &index, Size divisor);

  llvm::SmallVector<Loop, 8> loops;
};

} // namespace berth::kernels
