#include "passes/kernels/LoopSpace.h"

using namespace mlir;

namespace berth::kernels {

using graph::Index;

LoopSpace::LoopSpace(ArrayRef<Size> sizes) {
  for (Size size : sizes)
    loops.push_back({size});
}

Index LoopSpace::normalize(Index index) const {
  index.strides.resize(loops.size());
  // Parts come after the loop that they replace, so one pass reaches them all.
  for (auto [loop, stride] : llvm::zip_equal(loops, index.strides)) {
    if (loop.outer != 0) {
      index.strides[loop.outer] += stride * size(loop.outer + 1);
      index.strides[loop.outer + 1] += stride;
    }
    if (loop.outer != 0 || loop.size == 1)
      stride = 0;
  }
  return index + 0;
}

LoopSpace::Range LoopSpace::range(const Index &index) const {
  Range range = {index.offset, index.offset};
  auto widen = [&](Size stride, Size count) {
    if (stride.lowest() >= 0 || stride.highest() <= 0) {
      (stride.lowest() < 0 ? range.lowest : range.highest) += stride * (count - 1);
      return;
    }
    range.lowest += stride.lowest() * count.highest();
    range.highest += stride.highest() * count.highest();
  };
  Index normalized = normalize(index);
  for (auto [stride, loop] : llvm::zip_first(normalized.strides, loops))
    widen(stride, loop.size);
  for (const Index::Variable &variable : index.variables)
    widen(variable.stride, variable.bound);
  return range;
}

void LoopSpace::splitAtMultiples(const Index &index, Size divisor) {
  Index normalized = normalize(index);
  for (auto [loop, stride] : llvm::enumerate(normalized.strides)) {
    if (stride.isMultipleOf(divisor))
      continue;
    Size period = divisor / gcd(stride, divisor);
    Size whole = size(loop);
    if (whole == period || whole == 0 || !whole.isMultipleOf(period))
      continue;
    loops[loop].outer = loops.size();
    loops.append({{whole / period}, {period}});
  }
}

/// How often `divisor` can surely be taken from `number`. No loop runs while a divisor is 0.
static Size fitsInto(Size number, Size divisor) {
  auto [quotient, remainder] = number.dividedBy(divisor);
  if (remainder.lowest() >= 0)
    return quotient;
  if ((remainder + divisor).lowest() >= 0)
    return quotient - 1;
  return quotient +
         llvm::divideFloorSigned(remainder.lowest(), std::max<int64_t>(divisor.lowest(), 1));
}

LoopSpace::Division LoopSpace::divide(const Index &index, Size divisor) {
  splitAtMultiples(index, divisor);
  Division division;
  division.remainder.offset = index.offset;
  auto share = [&](const Index &unit, Size stride) {
    auto [whole, rest] = stride.dividedBy(divisor);
    // A rest of either sign would widen the remainder more than the stride did.
    if (stride.lowest() >= 0 && rest.lowest() < 0) {
      whole = 0;
      rest = stride;
    }
    division.quotient = division.quotient + unit * whole;
    division.remainder = division.remainder + unit * rest;
  };
  Index normalized = normalize(index);
  for (auto [loop, stride] : llvm::enumerate(normalized.strides))
    if (stride != 0)
      share(Index::counter(loop), stride);
  for (const Index::Variable &variable : index.variables)
    share(Index::variable(variable.value, variable.bound), variable.stride);

  Size carry = fitsInto(range(division.remainder).lowest, divisor);
  return {division.quotient + carry, division.remainder + -carry * divisor};
}

SmallVector<unsigned> LoopSpace::parts(unsigned loop) const {
  unsigned outer = loops[loop].outer;
  if (outer == 0)
    return size(loop) == 1 ? SmallVector<unsigned>() : SmallVector<unsigned>{loop};
  SmallVector<unsigned> all = parts(outer);
  all.append(parts(outer + 1));
  return all;
}

} // namespace berth::kernels
