#include "passes/optimizer/BlockCodes.h"

#include <cmath>

using namespace mlir;

namespace berth::optimizer {

using graph::Expr;

static constexpr int decades = 7;
/// The code of 0, among levels that have a sign.
static constexpr int zeroCode = 127;

static double topOf(int decade) { return std::pow(10.0, decade + 1 - decades); }

static Expr inBlocks(Expr x) {
  int64_t count = maxElementsOf(x);
  int64_t blocks = llvm::divideCeilSigned(count, BlockCodes::blockSize);
  return x
      .make<graph::PadOp>(Value(x.reshape({count})), 0, 0, blocks * BlockCodes::blockSize - count)
      .reshape({blocks, BlockCodes::blockSize});
}

static Expr fromBlocks(Expr blocks, Expr like) {
  return blocks.reshape({elementsOf(blocks)}).slice(0, 0, elementsOf(like)).reshape(like.shape());
}

SmallVector<float> BlockCodes::positiveLevels() const {
  SmallVector<float> levels;
  for (int decade = 0; decade < decades; ++decade)
    for (int64_t step = 0, steps = stepsIn(decade); step < steps; ++step)
      levels.push_back(
          static_cast<float>(topOf(decade) * (0.1 + 0.9 * (static_cast<double>(step) + 0.5) /
                                                        static_cast<double>(steps))));
  levels.push_back(1);
  return levels;
}

Expr BlockCodes::decode(Expr codes, Expr largest) const {
  SmallVector<float> positive = positiveLevels();
  SmallVector<float> levels;
  if (hasSign)
    for (float level : llvm::reverse(ArrayRef(positive).drop_back()))
      levels.push_back(-level);
  levels.push_back(0);
  levels.append(positive);

  Builder &b = codes.getBuilder();
  Value table = codes.make<graph::ConstantOp>(DenseElementsAttr::get(
      TensorType::get({std::ssize(levels), 1}, b.getF32Type()), ArrayRef(levels)));
  Value numbers = inBlocks(codes).cast(b.getI64Type()) & 255;
  return fromBlocks(codes.make<graph::GatherOp>(table, numbers, 0) * largest.unsqueeze(1), codes);
}

// Levels are evenly spaced within a decade, so this needs no search, and vectorizes.
Expr BlockCodes::nearestTo(Expr magnitude) const {
  SmallVector<float> levels = positiveLevels();
  Expr nearest = magnitude.filled(0);
  size_t first = 0;
  for (int decade = 0; decade < decades; first += stepsIn(decade++)) {
    auto steps = static_cast<double>(stepsIn(decade));
    Expr step = graph::apply<graph::FloorOp>((magnitude - 0.1 * topOf(decade)) *
                                             (steps / (0.9 * topOf(decade))));
    step = graph::apply<graph::MinimumOp>(graph::apply<graph::MaximumOp>(step, 0), steps - 1);
    double border = (levels[first] + (first > 0 ? levels[first - 1] : 0)) / 2;
    nearest = select(magnitude > border, step + static_cast<double>(first + 1), nearest);
  }
  return select(magnitude > (levels[first - 1] + 1) / 2, static_cast<double>(first + 1), nearest);
}

std::pair<Expr, Expr> BlockCodes::encode(Expr values) const {
  Expr blocks = inBlocks(values);
  Expr magnitudes = graph::apply<graph::AbsOp>(blocks);
  Expr largest = magnitudes.along<graph::MaxOp>({1});
  Expr code = nearestTo(magnitudes / select(largest == 0, 1, largest));
  if (hasSign) {
    // There is no level -1, and a negative number keeps its sign however small it is.
    Expr below = graph::apply<graph::MinimumOp>(graph::apply<graph::MaximumOp>(code, 1), zeroCode);
    code = select(blocks < 0, zeroCode - below, zeroCode + code);
  }
  Builder &b = values.getBuilder();
  return {fromBlocks(code.cast(b.getI32Type()).cast(b.getI8Type()), values),
          largest.reshape({largest.shape()[0]})};
}

} // namespace berth::optimizer
