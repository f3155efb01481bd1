// Identities that need no new op. None changes a result, but for the sign of a zero.

#include "dialects/graph/Formulas.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;

namespace berth::graph {

/// `kept`, if `other` is the operation's identity and does not widen it.
static Value withoutIdentity(Operation *op, Value kept, Value other, double identity) {
  bool idle = splatValue(other) == identity && kept.getType() == op->getResult(0).getType();
  return idle ? kept : Value();
}

static Value withoutEitherIdentity(Operation *op, double identity) {
  Value lhs = op->getOperand(0);
  Value rhs = op->getOperand(1);
  Value kept = withoutIdentity(op, lhs, rhs, identity);
  return kept ? kept : withoutIdentity(op, rhs, lhs, identity);
}

/// For an op that only moves elements: a constant with one repeated value stays one.
static OpFoldResult movedSplat(Attribute input, ShapedType type) {
  auto splat = dyn_cast_if_present<SplatElementsAttr>(input);
  return splat ? DenseElementsAttr(splat).resizeSplat(type) : OpFoldResult();
}

/// For an op that does nothing unless it changes the type.
template <typename Op>
static OpFoldResult foldMovement(Op op, Attribute input) {
  if (op.getInput().getType() == op.getType())
    return op.getInput();
  return movedSplat(input, op.getType());
}

/// Of two such ops in a row, only the last one's type matters.
template <typename Op>
static OpFoldResult foldRetyping(Op op, Attribute input) {
  auto earlier = op.getInput().template getDefiningOp<Op>();
  if (!earlier || op.getInput().getType() == op.getType())
    return foldMovement(op, input);
  if (earlier.getInput().getType() == op.getType())
    return earlier.getInput();
  op.getInputMutable().assign(earlier.getInput());
  return op.getResult();
}

OpFoldResult ConstantOp::fold(FoldAdaptor) { return getValue(); }

OpFoldResult SizeOp::fold(FoldAdaptor) {
  if (!getSize().isConstant())
    return {};
  return DenseElementsAttr::get(getType(), getSize().lowest());
}

OpFoldResult AddOp::fold(FoldAdaptor) { return withoutEitherIdentity(*this, 0); }
OpFoldResult MulOp::fold(FoldAdaptor) { return withoutEitherIdentity(*this, 1); }
OpFoldResult SubOp::fold(FoldAdaptor) { return withoutIdentity(*this, getLhs(), getRhs(), 0); }
OpFoldResult DivOp::fold(FoldAdaptor) { return withoutIdentity(*this, getLhs(), getRhs(), 1); }

OpFoldResult SelectOp::fold(FoldAdaptor) {
  std::optional<double> condition = splatValue(getCondition());
  if (!condition)
    return {};
  Value chosen = *condition != 0 ? getOnTrue() : getOnFalse();
  return chosen.getType() == getType() ? chosen : Value();
}

OpFoldResult CastOp::fold(FoldAdaptor) {
  // Every wider float holds a half exactly.
  auto earlier = getInput().getDefiningOp<CastOp>();
  if (earlier && isFloat(earlier) && !isHalf(earlier) && isHalf(*this) &&
      earlier.getInput().getType() == getType())
    return earlier.getInput();
  return foldMovement(*this, {});
}

OpFoldResult BroadcastOp::fold(FoldAdaptor op) { return foldRetyping(*this, op.getInput()); }

OpFoldResult ReshapeOp::fold(FoldAdaptor op) { return foldRetyping(*this, op.getInput()); }

/// Steps over a size that varies may not add up to a count that is written the same.
static bool composes(SliceOp first, SliceOp second) {
  return !typeOf(first.getInput()).varies() || (first.getStep() == 1 && second.getStep() == 1);
}

OpFoldResult SliceOp::fold(FoldAdaptor op) {
  auto earlier = getInput().getDefiningOp<SliceOp>();
  Size count = getType().getDimSize(getAxis());
  if (!earlier || earlier.getAxis() != getAxis() || count == 0 || !composes(earlier, *this) ||
      getInput().getType() == getType())
    return foldMovement(*this, op.getInput());
  setStart(earlier.getStart() + getStart() * earlier.getStep());
  setStep(count == 1 ? 1 : getStep() * earlier.getStep());
  setStop(getStart() + (count - 1) * getStep() + 1);
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

OpFoldResult PadOp::fold(FoldAdaptor op) {
  return foldMovement(*this, splatValue(getInput()) == 0.0 ? op.getInput() : Attribute());
}

OpFoldResult TransposeOp::fold(FoldAdaptor op) {
  if (isIdentityPermutation(getOrder()))
    return getInput();
  auto earlier = getInput().getDefiningOp<TransposeOp>();
  if (!earlier)
    return movedSplat(op.getInput(), getType());
  SmallVector<int64_t> order = applyPermutation(earlier.getOrder(), getOrder());
  if (isIdentityPermutation(order))
    return earlier.getInput();
  setOrder(order);
  getInputMutable().assign(earlier.getInput());
  return getResult();
}

OpFoldResult ConcatOp::fold(FoldAdaptor) {
  auto filled = llvm::filter_to_vector(getInputs(), [](Value x) { return elementsOf(x) != 0; });
  if (filled.size() == 1)
    return filled.front();
  if (filled.empty() || filled.size() == getInputs().size())
    return {};
  getInputsMutable().assign(filled);
  return getResult();
}

// The exponents that PyTorch also computes without a general power.
LogicalResult PowOp::canonicalize(PowOp op, PatternRewriter &rewriter) {
  std::optional<double> exponent = splatValue(op.getRhs());
  if (!exponent || !llvm::is_contained({-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0, 3.0}, *exponent))
    return failure();
  ExprBuilder b(op, rewriter.getListener());
  Expr x = b.of(op.getLhs());
  Expr power = x.filled(1);
  if (std::abs(*exponent) == 0.5) {
    power = *exponent > 0 ? apply<SqrtOp>(x) : apply<RsqrtOp>(x);
  } else {
    // Dividing last would make the gradient NaN at 0 and at infinity.
    Expr factor = *exponent < 0 ? 1 / x : x;
    for (int i = 0; i < std::abs(*exponent); ++i)
      power = power * factor;
  }
  rewriter.replaceOp(op, Value(power.broadcast(op.getType().getShape())));
  return success();
}

} // namespace berth::graph
