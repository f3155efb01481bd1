#include "passes/kernels/LoopSpace.h"

#include <numeric>

using namespace mlir;

namespace berth::kernels {

using graph::Index;

LoopSpace::LoopSpace(ArrayRef<int64_t> sizes) {
  for (int64_t size : sizes)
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
  auto widen = [&](int64_t stride, int64_t count) {
    (stride < 0 ? range.lowest : range.highest) += stride * (count - 1);
  };
  Index normalized = normalize(index);
  for (auto [stride, loop] : llvm::zip_first(normalized.strides, loops))
    widen(stride, loop.size);
  for (const Index::Variable &variable : index.variables)
    widen(variable.stride, variable.bound);
  return range;
}

void LoopSpace::splitAtMultiples(const Index &index, int64_t divisor) {
  Index normalized = normalize(index);
  for (auto [loop, stride] : llvm::enumerate(normalized.strides)) {
    if (stride % divisor == 0)
      continue;
    int64_t period = divisor / std::gcd(stride, divisor);
    int64_t whole = size(loop);
    if (whole <= period || whole % period != 0)
      continue;
    loops[loop].outer = loops.size();
    loops.append({{whole / period}, {period}});
  }
}

LoopSpace::Division LoopSpace::divide(const Index &index, int64_t divisor) {
  splitAtMultiples(index, divisor);
  Division division;
  division.remainder.offset = index.offset;
  auto share = [&](const Index &unit, int64_t stride) {
    division.quotient = division.quotient + unit * (stride / divisor);
    division.remainder = division.remainder + unit * (stride % divisor);
  };
  Index normalized = normalize(index);
  for (auto [loop, stride] : llvm::enumerate(normalized.strides))
    if (stride != 0)
      share(Index::counter(loop), stride);
  for (const Index::Variable &variable : index.variables)
    share(Index::variable(variable.value, variable.bound), variable.stride);

  int64_t carry = llvm::divideFloorSigned(range(division.remainder).lowest, divisor);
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
