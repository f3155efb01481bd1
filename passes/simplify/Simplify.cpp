// Simplify: folds constants and identities, and merges equal values.
//
// Ensures: no op computes an empty tensor or reads one; arithmetic on repeated constants is done;
//   broadcasts come after the elementwise ops that do not need them, so values stay small.
// Order: with `merge`, it must not follow prune-saved, whose copies it would merge back.

#define GEN_PASS_DEF_SIMPLIFY
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace berth::simplify {
namespace {

bool isEmpty(Value tensor) { return maxElementsOf(tensor) == 0; }

/// Replaces ops on empty tensors, so that no kernel ever has to handle one.
struct FoldEmpty : RewritePattern {
  explicit FoldEmpty(MLIRContext *context) : RewritePattern(MatchAnyOpTypeTag(), 2, context) {}

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    if (!isa<graph::HasAxes, graph::Pointwise, graph::Routine, graph::SaveOp>(op))
      return failure();
    bool allEmpty = op->getNumResults() > 0 && llvm::all_of(op->getResults(), isEmpty);
    // A concatenation drops its empty parts, and a composite's definition says what it gives.
    if (!allEmpty &&
        (llvm::none_of(op->getOperands(), isEmpty) || isa<graph::ConcatOp, graph::Composite>(op)))
      return failure();
    if (auto scatter = dyn_cast<graph::ScatterAddOp>(op)) {
      rewriter.replaceOp(op, scatter.getBase());
      return success();
    }
    auto reduction = dyn_cast<graph::Reduction>(op);
    double number = reduction && reduction.getCombiner() == "product" ? 1 : 0;
    graph::ExprBuilder b(op, rewriter.getListener());
    rewriter.replaceOp(op, llvm::map_to_vector(op->getResultTypes(), [&](Type type) -> Value {
                         return b.filled(type, number);
                       }));
    return success();
  }
};

/// Lets the arith and math dialects fold an elementwise op's scalar form.
class SplatEvaluator : public graph::ElementBuilder {
public:
  explicit SplatEvaluator(Location loc) : ElementBuilder(loc) {
    builder.setInsertionPointToEnd(&scratch);
  }

  Value element(Value tensor, ArrayRef<graph::Index>, Value) override {
    auto splat = tensor.getDefiningOp<graph::ConstantOp>().getValue();
    return arith::ConstantOp::create(builder, cast<TypedAttr>(splat.getSplatValue<Attribute>()));
  }
  // Elementwise ops never look at positions.
  Division divide(const graph::Index &, Size) override { return {}; }
  Value valueOf(const graph::Index &) override { return {}; }
  Value within(const graph::Index &, Size, Size) override { return {}; }

private:
  Block scratch;
};

struct FoldSplatArithmetic : OpTraitRewritePattern<graph::Broadcasting> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    auto pointwise = dyn_cast<graph::Pointwise>(op);
    if (!pointwise ||
        !llvm::all_of(op->getOperands(), [](Value x) { return graph::splatValue(x).has_value(); }))
      return failure();
    TensorType type = typeOf(op->getResult(0));
    SplatEvaluator evaluator(op->getLoc());
    TypedAttr scalar;
    if (!matchPattern(pointwise.buildElement(evaluator, graph::Position(type.getRank())),
                      m_Constant(&scalar)))
      return failure();
    rewriter.replaceOpWithNewOp<graph::ConstantOp>(op,
                                                   DenseElementsAttr::get(type, Attribute(scalar)));
    return success();
  }
};

/// op(broadcast(x), y) -> broadcast(op(x, y)), where the last broadcast is often idle.
struct DelayBroadcast : OpTraitRewritePattern<graph::Broadcasting> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const override {
    auto isRepeated = [](Value x) {
      return x.getDefiningOp<graph::BroadcastOp>() || (rankOf(x) > 0 && graph::splatValue(x));
    };
    if (llvm::none_of(op->getOperands(), isRepeated))
      return failure();

    graph::ExprBuilder b(op, rewriter.getListener());
    SmallVector<Value> operands;
    Shape shape;
    for (Value operand : op->getOperands()) {
      if (auto broadcast = operand.getDefiningOp<graph::BroadcastOp>())
        operand = broadcast.getInput();
      else if (isRepeated(operand))
        operand = graph::ConstantOp::create(
            b, operand.getDefiningOp<graph::ConstantOp>().getValue().resizeSplat(
                   typeOf(operand).clone(Shape())));
      operands.push_back(operand);
      shape = broadcastShapes(shape, shapeOf(operand)).value_or(shape);
    }
    TensorType type = typeOf(op->getResult(0));
    Operation *narrow = clone(b, op, type.clone(shape), operands);
    rewriter.replaceOp(op, Value(b.of(narrow->getResult(0)).broadcast(type.getShape())));
    return success();
  }
};

/// A reduction over axes of size 1 only renames them.
struct FoldIdleReduction : OpInterfaceRewritePattern<graph::Reduction> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(graph::Reduction op, PatternRewriter &rewriter) const override {
    Value input = op->getOperand(0);
    if (llvm::any_of(op.getAxes(), [&](int64_t axis) { return shapeOf(input)[axis] != 1; }))
      return failure();
    rewriter.replaceOpWithNewOp<graph::ReshapeOp>(op, op->getResult(0).getType(), input);
    return success();
  }
};

/// `and` or `or` of booleans, one side of which is constant. `Decisive` settles the result alone.
template <typename Op, bool Decisive>
LogicalResult foldLogic(Op op, PatternRewriter &rewriter) {
  for (unsigned side = 0; side < 2 && op.getType().getElementType().isInteger(1); ++side) {
    std::optional<double> constant = graph::splatValue(op->getOperand(side));
    if (!constant)
      continue;
    Value kept = op->getOperand((*constant != 0) == Decisive ? side : 1 - side);
    rewriter.replaceOpWithNewOp<graph::BroadcastOp>(op, op.getType(), kept);
    return success();
  }
  return failure();
}

/// An element of a concatenation costs a test for each part, and its kernel an argument. So one of
/// many parts, such as the stacked outputs of a recurrence, becomes a tree.
LogicalResult splitWideConcat(graph::ConcatOp op, PatternRewriter &rewriter) {
  constexpr size_t maxParts = 32;
  constexpr size_t partsInGroup = 16;
  if (op.getInputs().size() <= maxParts)
    return failure();
  SmallVector<Value> groups;
  for (ValueRange rest = op.getInputs(); !rest.empty();) {
    ValueRange parts = rest.take_front(partsInGroup);
    groups.push_back(graph::ConcatOp::create(rewriter, op.getLoc(), parts, op.getAxisAttr()));
    rest = rest.drop_front(parts.size());
  }
  rewriter.replaceOpWithNewOp<graph::ConcatOp>(op, groups, op.getAxisAttr());
  return success();
}

LogicalResult foldIdleStraightThrough(graph::StraightThroughOp op, PatternRewriter &rewriter) {
  if (op.getValue() != op.getRecipient())
    return failure();
  rewriter.replaceOp(op, op.getValue());
  return success();
}

struct Simplify : impl::SimplifyBase<Simplify> {
  using SimplifyBase::SimplifyBase;

  void transform() override {
    for (Operation *entry : entriesOf(getOperation())) {
      RewritePatternSet patterns(&getContext());
      patterns.add<FoldEmpty, FoldSplatArithmetic, DelayBroadcast, FoldIdleReduction>(
          &getContext());
      patterns.add(foldLogic<graph::AndOp, false>).add(foldLogic<graph::OrOp, true>);
      patterns.add(splitWideConcat).add(foldIdleStraightThrough);
      graph::PowOp::getCanonicalizationPatterns(patterns, &getContext());
      addExpansionPattern(patterns, expandLayers);
      applyPatterns(entry, std::move(patterns));
      if (merge)
        mergeEqualValues(entry);
    }
  }
};

} // namespace
} // namespace berth::simplify
