// Reverse-mode derivatives of the ops that are not elementwise.
//
// A rule may compute whatever it likes from the op's operands and result. Such work does not
// depend on the cotangent, and later passes decide whether forward or backward does it.

#include "dialects/graph/Entry.h"
#include "dialects/graph/Layers.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

using namespace mlir;

namespace berth::graph {

Expr SelectOp::pullback(unsigned operand, Expr g) {
  Expr condition = g.of(getCondition());
  return operand == 1 ? select(condition, g, 0) : select(condition, 0, g);
}

bool DetachOp::passesGradient(unsigned) { return false; }
bool StraightThroughOp::passesGradient(unsigned operand) { return operand == 1; }
Expr StraightThroughOp::pullback(unsigned, Expr g) { return g; }

Expr LiveRowsOp::pullback(unsigned, Expr g) {
  return g.make<LiveRowsOp>(Value(g), getMask(), getSet(), !getEnters());
}

Expr CastOp::pullback(unsigned, Expr g) { return g.cast(getElementTypeOrSelf(getInput())); }

//===----------------------------------------------------------------------===//
// Movement
//===----------------------------------------------------------------------===//

Expr ReshapeOp::pullback(unsigned, Expr g) { return g.reshape(shapeOf(getInput())); }
Expr BroadcastOp::pullback(unsigned, Expr g) { return g; }
Expr ReverseOp::pullback(unsigned, Expr g) { return g.make<ReverseOp>(Value(g), getAxis()); }

Expr TransposeOp::pullback(unsigned, Expr g) {
  return g.transpose(invertPermutationVector(getOrder()));
}

Expr SliceOp::pullback(unsigned, Expr g) {
  Size last = getStart() + (getType().getDimSize(getAxis()) - 1) * getStep();
  Size after = shapeOf(getInput())[getAxis()] - 1 - last;
  return g.make<PadOp>(Value(g), getAxis(), getStart(), after, getStep() - 1);
}

Expr PadOp::pullback(unsigned, Expr g) {
  return g.slice(getAxis(), getBefore(), g.shape()[getAxis()] - getAfter(), getBetween() + 1);
}

Expr ConcatOp::pullback(unsigned operand, Expr g) {
  Size start = 0;
  for (Value earlier : getInputs().take_front(operand))
    start += shapeOf(earlier)[getAxis()];
  return g.slice(getAxis(), start, start + shapeOf(getInputs()[operand])[getAxis()]);
}

static Expr scatterIntoZeros(Expr updates, Value indices, int64_t axis, Size size) {
  Shape shape(updates.shape());
  shape[axis] = size;
  return updates.make<ScatterAddOp>(Value(updates.filled(0, shape)), indices, Value(updates), axis);
}

Expr GatherOp::pullback(unsigned, Expr g) {
  // Where each line gives one element, a comparison does it, and that is never stored.
  if (g.shape()[getAxis()] == 1 && shapeOf(getIndices()) == g.shape())
    return select(g.of(getInput()).positions(getAxis()) == g.of(getIndices()), g, 0);
  return scatterIntoZeros(g, getIndices(), getAxis(), shapeOf(getInput())[getAxis()]);
}

Expr ScatterAddOp::pullback(unsigned operand, Expr g) {
  if (operand == 0)
    return g;
  return g.make<GatherOp>(Value(g), getIndices(), getAxis()).broadcast(shapeOf(getUpdates()));
}

//===----------------------------------------------------------------------===//
// Reductions
//===----------------------------------------------------------------------===//

/// A reduction's cotangent, in a shape that broadcasts to its input's.
template <typename Op>
static Expr withAxesKept(Op op, Expr g) {
  Shape shape(shapeOf(op.getInput()));
  for (int64_t axis : op.getAxes())
    shape[axis] = 1;
  return g.reshape(shape);
}

Expr SumOp::pullback(unsigned, Expr g) {
  return withAxesKept(*this, g).broadcast(shapeOf(getInput()));
}

// Comparing is sound although `x` may be redone: generated kernels give the same bits each time.
template <typename Op>
static Expr shareAmongTies(Op op, Expr g) {
  Expr tied = g.of(op.getInput()) == withAxesKept(op, g.of(op.getResult()));
  Expr count = tied.cast(g.type().getElementType()).template along<SumOp>(op.getAxes());
  return select(tied, withAxesKept(op, g) / count, 0);
}

Expr MaxOp::pullback(unsigned, Expr g) { return shareAmongTies(*this, g); }
Expr MinOp::pullback(unsigned, Expr g) { return shareAmongTies(*this, g); }

// The product of the others, without dividing by a zero.
Expr ProductOp::pullback(unsigned, Expr g) {
  Expr x = g.of(getInput());
  Expr isZero = (x == 0).cast(x.type().getElementType());
  Expr nonzero = select(x == 0, 1, x);
  Expr others = nonzero.along<ProductOp>(getAxes()) / nonzero;
  return withAxesKept(*this, g) * select(isZero.along<SumOp>(getAxes()) == isZero, others, 0);
}

Expr VarianceOp::pullback(unsigned, Expr g) {
  Expr x = g.of(getInput());
  return withAxesKept(*this, g) * (2 / x.number(countAlong(x, getAxes()))) * centered(x, getAxes());
}

Expr CumsumOp::pullback(unsigned, Expr g) {
  Value sums = g.make<CumsumOp>(Value(g.make<ReverseOp>(Value(g), getAxis())), getAxis());
  return g.make<ReverseOp>(sums, getAxis());
}

//===----------------------------------------------------------------------===//
// Layers
//===----------------------------------------------------------------------===//

Expr MatmulOp::pullback(unsigned operand, Expr g) {
  Expr lhs = g.of(getLhs());
  Expr rhs = g.of(getRhs());
  auto product = [&](Expr x, Expr y) {
    auto op = MatmulOp::create(g.getBuilder(), Value(x), Value(y));
    if (Attribute exact = (*this)->getAttr(exactAttribute))
      op->setAttr(exactAttribute, exact);
    return g.of(op);
  };
  if (operand == 0)
    return product(g, rhs.transpose());
  // One product sums over the batch too, with no gradient for each sample.
  if (rhs.rank() == 2)
    return product(lhs.rows().transpose(), g.rows());
  return product(lhs.transpose(), g);
}

Expr EmbeddingOp::pullback(unsigned, Expr g) {
  Expr indices = g.of(getIndices()).reshape({elementsOf(getIndices()), 1});
  Expr updates = g.rows();
  if (std::optional<int64_t> padding = getPadding())
    updates = select(indices == static_cast<double>(*padding), 0, updates);
  return scatterIntoZeros(updates, indices, 0, shapeOf(getTable()).front());
}

Expr NormalizeOp::pullback(unsigned, Expr g) {
  Expr r = g.of(getResult());
  Expr shift = g.along<MeanOp>(getAxes());
  Expr stretch = (g * r).along<MeanOp>(getAxes());
  return (g - shift - r * stretch) * inverseDeviation(*this, g.of(getInput()));
}

Expr RmsNormalizeOp::pullback(unsigned, Expr g) {
  Expr r = g.of(getResult());
  Expr stretch = (g * r).along<MeanOp>(getAxes());
  return (g - r * stretch) * inverseDeviation(*this, g.of(getInput()));
}

Expr SoftmaxOp::pullback(unsigned, Expr g) {
  Expr r = g.of(getResult());
  return r * (g - (g * r).along<SumOp>(getAxis()));
}

Expr LogSoftmaxOp::pullback(unsigned, Expr g) {
  Expr total = g.along<SumOp>(getAxis());
  return g - exp(g.of(getResult())) * total;
}

Expr CrossEntropyOp::pullback(unsigned, Expr g) {
  Expr logits = g.of(getLogits());
  Expr probability = logits.make<SoftmaxOp>(Value(logits), g.rank());
  Expr error = select(isLabel(*this, logits), probability - 1, probability);
  return error * unlessIgnored(*this, g).unsqueeze(g.rank());
}

/// Attention's dropout of [batch, heads, queries, keys], as in runtime/abi/AttentionDropout.h.
static Expr dropWeights(AttentionOp op, Expr weights) {
  constexpr double words = 0x1p32;
  auto wrapped = [](Expr x) { return x & (words - 1); };
  auto stirred = [](Expr x, int shift) { return apply<XorOp>(x, x / (1 << shift)); };
  Expr seeds = weights.of(op.getSeeds()).unsqueeze(3);
  Expr x = wrapped(seeds + weights.positions(3) * 0x9e3779b9);
  x = wrapped(stirred(x, 16) * 0x21f0aaad);
  x = wrapped(apply<XorOp>(stirred(x, 15), (seeds & -words) / words) * 0x735a2d97);
  double probability = op.getDropoutAttr().getValueAsDouble();
  return select(x < std::min(std::floor(probability * words), words - 1), 0,
                weights * (probability < 1 ? 1 / (1 - probability) : 0));
}

/// The cotangent of the scores, spelled out. Only a learned mask needs it.
static Expr scoresCotangent(AttentionOp op, AttentionForwardOp forward, Expr g) {
  auto wide = [&](Value x) { return g.of(x).cast(accumulatorOf(x)); };
  g = wide(g);
  auto forEachQueryHead = [&](Value keys) {
    ArrayRef<Size> shape = shapeOf(keys);
    Size heads = g.shape()[1];
    return wide(keys)
        .unsqueeze(2)
        .broadcast({shape[0], shape[1], heads / shape[1], shape[2], shape[3]})
        .reshape({shape[0], heads, shape[2], shape[3]});
  };
  Expr scores = matmul(wide(op.getQuery()), forEachQueryHead(op.getKey()).transpose());
  scores = scores * forward.getScale().convertToDouble() + wide(op.getMask());
  Expr logSumExp = g.of(forward.getLogSumExp()).unsqueeze(3);
  Expr attends = logSumExp != -std::numeric_limits<double>::infinity();
  runtime::AttentionBand band = bandOf(op);
  if (band.after != runtime::AttentionBand::unbounded)
    attends =
        attends & (scores.positions(3) <= scores.positions(2) + static_cast<double>(band.after));
  if (band.before != runtime::AttentionBand::unbounded)
    attends =
        attends & (scores.positions(2) <= scores.positions(3) + static_cast<double>(band.before));
  Expr weights = select(attends, exp(scores - logSumExp), 0);
  Expr dWeights = matmul(g, forEachQueryHead(op.getValue()).transpose());
  if (op.getSeeds())
    dWeights = dropWeights(op, dWeights);
  return weights * (dWeights - (g * wide(op.getResult())).along<SumOp>(3));
}

// Each operand builds the same two ops, and CSE merges them.
Expr AttentionOp::pullback(unsigned operand, Expr g) {
  AttentionForwardOp forward = attend(*this, g.getBuilder());
  if (operand == 3)
    return scoresCotangent(*this, forward, g).cast(getElementTypeOrSelf(getMask()));
  auto backward = AttentionBackwardOp::create(
      g.getBuilder(), getQuery(), getKey(), getValue(), forward.getMask(), getSeeds(),
      forward.getQueryTags(), forward.getKeyTags(), getResult(), forward.getLogSumExp(), g,
      forward.getScaleAttr(), getCausalAttr(), getWindowAttr(), forward.getRelationsAttr(),
      getDropoutAttr());
  return g.of(backward->getResult(operand)).cast(g.type().getElementType());
}

} // namespace berth::graph
