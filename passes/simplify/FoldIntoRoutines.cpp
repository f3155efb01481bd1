// FoldIntoRoutines: lets routines do the scaling, transposing and adding around them.
//
// Expects: layers expanded, so that every product is a graph.gemm.
// Ensures: a bias, a LoRA branch or a second contribution to a gradient costs no pass over memory,
//   and can land in the buffer that it is added to. On a GPU a convolution takes no addend, since
//   cuDNN's fastest engines have none.
// Order: before prune-saved, which must see the values that will really be stored.

#define GEN_PASS_DEF_FOLDINTOROUTINES
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Window.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <cmath>

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::Expr;
using graph::GemmOp;

/// The op that makes `value`, perhaps through a reshape, if its result has one use, in its block.
template <typename Op>
Op soleProducer(Value value) {
  auto isUsedOnce = [](Value x) {
    return x.hasOneUse() && !x.isUsedOutsideOfBlock(x.getParentBlock());
  };
  if (auto reshape = value.getDefiningOp<graph::ReshapeOp>(); reshape && isUsedOnce(value))
    value = reshape.getInput();
  return isUsedOnce(value) ? value.getDefiningOp<Op>() : Op();
}

GemmOp bareProduct(Value value) {
  auto gemm = soleProducer<GemmOp>(value);
  return gemm && !gemm.getAddend() ? gemm : GemmOp();
}

struct Scaled {
  Value input;
  double factor;
};

/// Matches `input * factor`.
std::optional<Scaled> matchScaled(Value value) {
  auto product = value.getDefiningOp<graph::MulOp>();
  for (unsigned side = 0; product && side < 2; ++side) {
    std::optional<double> factor = graph::splatValue(product->getOperand(1 - side));
    if (factor && product->getOperand(side).getType() == value.getType())
      return Scaled{product->getOperand(side), *factor};
  }
  return std::nullopt;
}

/// Routines take alpha as an f32. One that is zero or infinite could hide a NaN, or make one.
bool canScale(GemmOp gemm, double factor) {
  return std::isnormal(static_cast<float>(gemm.getAlpha().convertToDouble() * factor));
}

void scale(GemmOp gemm, double factor) {
  gemm.setAlpha(APFloat(gemm.getAlpha().convertToDouble() * factor));
}

LogicalResult scaleResult(graph::MulOp op, PatternRewriter &rewriter) {
  std::optional<Scaled> scaled = matchScaled(op);
  GemmOp gemm = scaled ? bareProduct(scaled->input) : GemmOp();
  if (!gemm || !canScale(gemm, scaled->factor))
    return failure();
  rewriter.modifyOpInPlace(gemm, [&] { scale(gemm, scaled->factor); });
  rewriter.replaceOp(op, scaled->input);
  return success();
}

/// Shows `source` as `view` shows its own.
Value viewAlike(Value view, Value source, OpBuilder &b) {
  if (view == viewed(view))
    return source;
  Operation *op = view.getDefiningOp();
  Value inner = viewAlike(op->getOperand(0), source, b);
  return clone(b, op, typeOf(view).clone(getElementTypeOrSelf(source)), inner)->getResult(0);
}

/// The CPU packs each weight anyway, and can round it then, so that it needs no copy in 16 bits.
LogicalResult roundWeight(GemmOp gemm, PatternRewriter &rewriter) {
  auto rounded = viewed(gemm.getRhs()).getDefiningOp<graph::CastOp>();
  if (!rounded || !isHalf(rounded) || !getElementTypeOrSelf(rounded.getInput()).isF32() ||
      !viewed(rounded.getInput()).getDefiningOp<graph::ReadOp>())
    return failure();
  Value weight = viewAlike(gemm.getRhs(), rounded.getInput(), rewriter);
  rewriter.modifyOpInPlace(gemm, [&] { gemm.getRhsMutable().assign(weight); });
  return success();
}

LogicalResult scaleOperand(GemmOp gemm, PatternRewriter &rewriter) {
  for (OpOperand &operand : gemm->getOpOperands().take_front(2)) {
    std::optional<Scaled> scaled = matchScaled(viewed(operand.get()));
    if (!scaled || !canScale(gemm, scaled->factor))
      continue;
    Value unscaled = viewAlike(operand.get(), scaled->input, rewriter);
    rewriter.modifyOpInPlace(gemm, [&] {
      operand.set(unscaled);
      scale(gemm, scaled->factor);
    });
    return success();
  }
  return failure();
}

/// Whether `value` is a product plus, perhaps, more of the same, and nothing else uses any of them.
bool isSumOfProducts(Value value) {
  while (value) {
    auto gemm = soleProducer<GemmOp>(value);
    if (!gemm || gemm != value.getDefiningOp() || gemm.roundsRhs())
      return false;
    value = gemm.getAddend();
  }
  return true;
}

/// (a @ b + c)^T -> b^T @ a^T + c^T, so that a weight's gradient lies as the weight does, however
/// often the weight is used.
LogicalResult transposeOperands(graph::TransposeOp op, PatternRewriter &rewriter) {
  if (op.getOrder() != ArrayRef<int64_t>{1, 0} || !isSumOfProducts(op.getInput()))
    return failure();
  auto gemm = op.getInput().getDefiningOp<GemmOp>();
  graph::ExprBuilder b(gemm, rewriter.getListener());
  Expr lhs = b.of(gemm.getRhs()).transpose();
  Expr rhs = b.of(gemm.getLhs()).transpose();
  Value addend = gemm.getAddend() ? Value(b.of(gemm.getAddend()).transpose()) : Value();
  auto swapped = GemmOp::create(b, lhs, rhs, addend, gemm.getAlphaAttr(), gemm.getExactAttr(),
                                gemm.getTf32Attr());
  swapped->setDiscardableAttrs(gemm->getDiscardableAttrDictionary());
  rewriter.replaceOp(op, swapped);
  rewriter.eraseOp(gemm);
  return success();
}

/// Whether `routine` can wait for `addend` without keeping its operands any longer.
bool isReadyFor(Value addend, Operation *routine, Operation *add) {
  Operation *source = viewed(addend).getDefiningOp();
  if (!source || isa<graph::ReadOp, graph::ConstantOp>(source))
    return true;
  // The later one is near. isBeforeInBlock would number the whole block again after each rewrite.
  Operation *later = add;
  while (later != source && later != routine)
    later = later->getPrevNode();
  return later == routine && later != source;
}

/// Whether the routine's last operand is an addend, and is absent.
bool lacksAddend(Operation *op, TargetKind target) {
  auto routine = dyn_cast_if_present<graph::Routine>(op);
  if (!routine || (target == TargetKind::Cuda && graph::isConvolution(op)))
    return false;
  graph::RoutineOperand last = routine.getRoutineCall().operands.back();
  return last.overwritable && !last.use;
}

/// The reshapes and transposes that end at `value`, last first, if nothing else uses any of them.
SmallVector<Operation *> soleRearrangements(Value value) {
  SmallVector<Operation *> views;
  while (value.hasOneUse() &&
         isa_and_present<graph::ReshapeOp, graph::TransposeOp>(value.getDefiningOp())) {
    views.push_back(value.getDefiningOp());
    value = views.back()->getOperand(0);
  }
  return views;
}

template <TargetKind Kind>
LogicalResult accumulate(graph::AddOp op, PatternRewriter &rewriter) {
  for (auto [sum, addend] : {std::pair<Value, Value>(op.getLhs(), op.getRhs()),
                             std::pair<Value, Value>(op.getRhs(), op.getLhs())}) {
    SmallVector<Operation *> views = soleRearrangements(sum);
    Value result = views.empty() ? sum : views.back()->getOperand(0);
    // A routine before a loop must not move into it.
    bool isFree = result.hasOneUse() && result.getParentBlock() == op->getBlock();
    Operation *routine = isFree ? result.getDefiningOp() : nullptr;
    auto scatter = dyn_cast_if_present<graph::ScatterAddOp>(routine);
    if (!(scatter ? graph::splatValue(scatter.getBase()) == 0.0 : lacksAddend(routine, Kind)) ||
        sum.getType() != op.getType() || !isReadyFor(addend, routine, op))
      continue;
    // The transpose after a convolution only stands for a layout, which the addend will share.
    // These two would have to read theirs across its rows.
    if ((scatter || isa<GemmOp>(routine)) && llvm::any_of(views, llvm::IsaPred<graph::TransposeOp>))
      continue;

    graph::ExprBuilder b(op, rewriter.getListener());
    b.setLoc(routine->getLoc());
    Expr base = b.of(addend).broadcast(shapeOf(sum));
    // A rearrangement's derivative is its inverse.
    for (Operation *view : views)
      base = cast<graph::Differentiable>(view).pullback(0, base);
    SmallVector<Value> operands(routine->getOperands());
    if (scatter)
      operands.front() = base;
    else
      operands.push_back(base);
    Value merged = clone(b, routine, routine->getResultTypes(), operands)->getResult(0);
    for (Operation *view : llvm::reverse(views))
      merged = clone(b, view, view->getResultTypes(), merged)->getResult(0);
    rewriter.replaceOp(op, merged);
    return success();
  }
  return failure();
}

/// A total in f32 takes a product of halves before that is rounded.
LogicalResult accumulateWide(graph::AddOp op, PatternRewriter &rewriter) {
  auto widened = op.getRhs().getDefiningOp<graph::CastOp>();
  Value total = op.getLhs();
  // Any other sum would have to be stored in f32, where the product alone takes half the room.
  bool isTotal = isa<BlockArgument>(total) || total.getDefiningOp<graph::ReadOp>();
  if (!widened || !widened->hasOneUse() || !isTotal || total.getType() != widened.getType() ||
      !op.getType().getElementType().isF32())
    return failure();
  GemmOp gemm = bareProduct(widened.getInput());
  if (!gemm || gemm != widened.getInput().getDefiningOp() || gemm->getBlock() != op->getBlock())
    return failure();
  graph::ExprBuilder b(op, rewriter.getListener());
  b.setLoc(gemm.getLoc());
  rewriter.replaceOp(op,
                     clone(b, gemm, op.getType(), ValueRange{gemm.getLhs(), gemm.getRhs(), total}));
  return success();
}

/// The CPU's convolutions read factors that were widened as the halves that they are.
template <typename Convolution>
LogicalResult convolveHalves(Convolution op, PatternRewriter &rewriter) {
  SmallVector<Value, 2> halves;
  for (Value factor : op->getOperands().take_front(2)) {
    auto widened = viewed(factor).template getDefiningOp<graph::CastOp>();
    if (!widened || !isHalf(widened.getInput()) || !getElementTypeOrSelf(widened).isF32())
      return failure();
    halves.push_back(widened.getInput());
  }
  if (getElementTypeOrSelf(halves[0]) != getElementTypeOrSelf(halves[1]))
    return failure();
  rewriter.modifyOpInPlace(op, [&] {
    for (auto [factor, source] : llvm::zip_first(op->getOpOperands().take_front(2), halves))
      factor.set(viewAlike(factor.get(), source, rewriter));
  });
  return success();
}

/// A scatter widens its updates itself, so that they need no copy in f32.
LogicalResult scatterHalves(graph::ScatterAddOp op, PatternRewriter &rewriter) {
  auto widened = reshaped(op.getUpdates()).getDefiningOp<graph::CastOp>();
  if (!widened || !isHalf(widened.getInput()) || !getElementTypeOrSelf(widened).isF32())
    return failure();
  graph::ExprBuilder b(op, rewriter.getListener());
  Value halves = b.of(widened.getInput()).reshape(shapeOf(op.getUpdates()));
  rewriter.modifyOpInPlace(op, [&] { op.getUpdatesMutable().assign(halves); });
  return success();
}

struct FoldIntoRoutines : impl::FoldIntoRoutinesBase<FoldIntoRoutines> {
  using FoldIntoRoutinesBase::FoldIntoRoutinesBase;

  void transform() override {
    for (Operation *entry : entriesOf(getOperation())) {
      RewritePatternSet patterns(&getContext());
      patterns.add(scaleResult).add(scaleOperand).add(transposeOperands);
      patterns.add(target == TargetKind::Cuda ? accumulate<TargetKind::Cuda>
                                              : accumulate<TargetKind::Cpu>);
      patterns.add(accumulateWide).add(scatterHalves);
      if (target == TargetKind::Cpu)
        patterns.add(roundWeight)
            .add(convolveHalves<graph::ConvolutionForwardOp>)
            .add(convolveHalves<graph::ConvolutionInputGradientOp>)
            .add(convolveHalves<graph::ConvolutionWeightGradientOp>);
      applyPatterns(entry, std::move(patterns));
    }
  }
};

} // namespace
} // namespace berth::simplify
