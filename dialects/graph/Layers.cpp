// Each composite op, in terms of simpler ones.

#include "dialects/graph/Layers.h"

#include "dialects/graph/Entry.h"
#include "dialects/graph/Masks.h"

#include <cmath>

using namespace mlir;

namespace berth::graph {

Size countAlong(Expr x, ArrayRef<int64_t> axes) {
  Size count = 1;
  for (int64_t axis : axes)
    count *= x.shape()[axis];
  return count;
}

Expr centered(Expr x, ArrayRef<int64_t> axes) { return x - x.along<MeanOp>(axes); }

Expr StraightThroughOp::expand(ExprBuilder &b) { return b.of(getValue()); }

Expr MeanOp::expand(ExprBuilder &b) {
  Expr x = b.of(getInput());
  return (x.along<SumOp>(getAxes()) / x.number(countAlong(x, getAxes())))
      .reshape(getType().getShape());
}

Expr VarianceOp::expand(ExprBuilder &b) {
  Expr distance = centered(b.of(getInput()), getAxes());
  return (distance * distance).along<MeanOp>(getAxes()).reshape(getType().getShape());
}

Expr ArgmaxOp::expand(ExprBuilder &b) {
  Expr x = b.of(getInput());
  Expr position = b.filled(TensorType::get({}, b.getI64Type()), 0);
  for (int64_t axis : getAxes())
    position = position * position.number(x.shape()[axis]) + x.positions(axis);
  Expr wins = (x == x.along<MaxOp>(getAxes())) | (x != x);
  Expr candidates = select(wins, position, position.number(countAlong(x, getAxes())));
  return candidates.along<MinOp>(getAxes()).reshape(getType().getShape());
}

Expr MatmulOp::expand(ExprBuilder &b) {
  Expr lhs = b.of(getLhs());
  Expr rhs = b.of(getRhs());
  if (rhs.rank() == 2) {
    lhs = lhs.rows();
  } else {
    // The routine has two batch axes; any more join the first.
    ArrayRef<Size> batch = getType().getShape().drop_back(2);
    Shape merged(batch);
    if (batch.size() > 2)
      merged = {llvm::product_of(batch.drop_back()), batch.back()};
    for (Expr *operand : {&lhs, &rhs}) {
      auto withMatrix = [&](Shape shape) {
        llvm::append_range(shape, operand->shape().take_back(2));
        return shape;
      };
      *operand = operand->broadcast(withMatrix(Shape(batch))).reshape(withMatrix(merged));
    }
  }
  auto exact = (*this)->getAttrOfType<UnitAttr>(exactAttribute);
  return lhs.make<GemmOp>(Value(lhs), Value(rhs), Value(), b.getF64FloatAttr(1), exact, UnitAttr())
      .reshape(getType().getShape());
}

static Expr flagsOf(Expr mask) {
  return mask.reshape(elementsOf(mask)).cast(mask.getBuilder().getI64Type());
}

Expr countTrue(Expr mask) { return flagsOf(mask).along<SumOp>(0).reshape({}); }

Expr ranksAmongTrue(Expr mask) {
  Expr flags = flagsOf(mask);
  return flags.make<CumsumOp>(Value(flags), 0) - flags;
}

// An element that is false adds nothing, wherever its rank is clamped to.
Expr positionsOfTrue(Expr mask, Expr ranks, Size count) {
  Expr flags = flagsOf(mask);
  Value positions = flags.positions(0) * flags;
  return flags.make<ScatterAddOp>(Value(flags.filled(0, count)), Value(ranks), positions, 0);
}

Expr NonzeroOp::expand(ExprBuilder &b) {
  Expr mask = b.of(getMask());
  return positionsOfTrue(mask, ranksAmongTrue(mask), elementsOf(getResult()));
}

Expr EmbeddingOp::expand(ExprBuilder &b) {
  Expr indices = b.of(getIndices()).reshape({elementsOf(getIndices()), 1});
  return indices.make<GatherOp>(getTable(), Value(indices), 0).reshape(getType().getShape());
}

Expr inverseDeviation(NormalizeOp op, Expr x) {
  return apply<RsqrtOp>(x.along<VarianceOp>(op.getAxes()) + op.getEpsilon().convertToDouble());
}

Expr inverseDeviation(RmsNormalizeOp op, Expr x) {
  return apply<RsqrtOp>((x * x).along<MeanOp>(op.getAxes()) + op.getEpsilon().convertToDouble());
}

Expr NormalizeOp::expand(ExprBuilder &b) {
  Expr x = b.of(getInput());
  Expr scale = inverseDeviation(*this, x);
  return centered(x, getAxes()) * scale;
}

Expr RmsNormalizeOp::expand(ExprBuilder &b) {
  Expr x = b.of(getInput());
  return x * inverseDeviation(*this, x);
}

/// Softmax is the same for these, and their exponentials cannot overflow.
static Expr belowZero(Expr x, int64_t axis) { return x - x.along<MaxOp>(axis); }

Expr SoftmaxOp::expand(ExprBuilder &b) {
  Expr weights = exp(belowZero(b.of(getInput()), getAxis()));
  return weights * (1 / weights.along<SumOp>(getAxis()));
}

Expr LogSoftmaxOp::expand(ExprBuilder &b) {
  Expr shifted = belowZero(b.of(getInput()), getAxis());
  return shifted - log(exp(shifted).along<SumOp>(getAxis()));
}

Expr isLabel(CrossEntropyOp op, Expr logits) {
  int64_t classes = logits.rank() - 1;
  Expr labels = logits.of(op.getLabels()).unsqueeze(classes);
  return logits.positions(classes) == labels;
}

Expr unlessIgnored(CrossEntropyOp op, Expr perRow) {
  std::optional<int64_t> ignored = op.getIgnored();
  if (!ignored)
    return perRow;
  return select(perRow.of(op.getLabels()) == static_cast<double>(*ignored), 0, perRow);
}

// The label's logit is summed out, not gathered, so that the kernel reads each logit only in its
// own lane and may overwrite it.
Expr CrossEntropyOp::expand(ExprBuilder &b) {
  Expr logits = b.of(getLogits());
  int64_t classes = logits.rank() - 1;
  Expr shifted = belowZero(logits, classes);
  Expr total = exp(shifted).along<SumOp>(classes);
  Expr chosen = select(isLabel(*this, logits), shifted, 0).along<SumOp>(classes);
  return unlessIgnored(*this, (log(total) - chosen).reshape(getType().getShape()));
}

AttentionForwardOp attend(AttentionOp op, ImplicitLocOpBuilder &builder) {
  FloatAttr scale = op.getScaleAttr();
  if (!scale)
    scale = builder.getF64FloatAttr(1 / std::sqrt(boundsOf(op.getQuery()).back()));
  auto [mask, queryTags, keyTags, relations] = splitMask(op.getMask(), builder);
  if (mask)
    mask = Expr(builder, mask).cast(accumulatorOf(mask));
  return AttentionForwardOp::create(builder, op.getQuery(), op.getKey(), op.getValue(), mask,
                                    op.getSeeds(), queryTags, keyTags, scale, op.getCausalAttr(),
                                    op.getWindowAttr(), relations, op.getDropoutAttr());
}

Expr AttentionOp::expand(ExprBuilder &b) { return b.of(attend(*this, b).getOut()); }

Expr DropoutOp::expand(ExprBuilder &b) {
  Expr x = b.of(getInput());
  double probability = getProbability().convertToDouble();
  if (probability == 0 || probability == 1)
    return x * (1 - probability);
  Expr noise = x.make<RandomOp>(getType().clone(b.getF32Type()), getDrawAttr());
  return select(noise < probability, 0, x * (1 / (1 - probability)));
}

} // namespace berth::graph
