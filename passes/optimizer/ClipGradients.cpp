// ClipGradients: measures the norm of all gradients together, and scales them down to a threshold.
//
// Expects: the gradients that the optimizer will apply: those of `update`, if there is one.
// Ensures: the norm is in `optimizer.grad_norm`. With `max-norm`, every gradient depends on it, so
//   nothing can update before it is known. With `flag-nonfinite`, `optimizer.skipped` says whether
//   it is infinite or NaN. With `unscale`, all of this sees them divided by the loss's scale.
// Method: that of torch.nn.utils.clip_grad_norm_.

#define GEN_PASS_DEF_CLIPGRADIENTS
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/State.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

/// A tensor this large is summed row by row, which keeps digits, and gives every thread work
/// however its sizes divide.
constexpr int64_t manyElements = 1 << 16;
constexpr int64_t shortestRow = 64;

Expr sumOfSquares(Expr gradient) {
  Type f64 = gradient.getBuilder().getF64Type();
  auto axes = llvm::to_vector(llvm::seq(gradient.rank()));
  Expr squares = gradient * gradient;
  if (axes.empty())
    return squares.cast(f64);
  int64_t elements = maxElementsOf(gradient);
  if (elements >= manyElements && elements / boundsOf(gradient).front() >= shortestRow)
    squares = squares.along<graph::SumOp>(ArrayRef(axes).drop_front()).cast(f64);
  return squares.along<graph::SumOp>(axes).reshape({}).cast(f64);
}

struct ClipGradients : impl::ClipGradientsBase<ClipGradients> {
  using ClipGradientsBase::ClipGradientsBase;

  void transform() override {
    auto entriesOf = [&](graph::EntryKind kind) {
      return llvm::filter_to_vector(getOperation().getOps<func::FuncOp>(), [&](func::FuncOp entry) {
        return graph::entryKind(entry) == kind;
      });
    };
    auto entries = entriesOf(graph::EntryKind::Update);
    if (entries.empty())
      entries = entriesOf(graph::EntryKind::Train);
    if (entries.empty()) {
      emitError(getOperation().getLoc()) << "there is nothing to clip or skip: no entry trains";
      return signalPassFailure();
    }
    AddedState added(getOperation());
    for (func::FuncOp entry : entries)
      clip(entry, added);
    if (failed(added.status()))
      signalPassFailure();
  }

  void clip(func::FuncOp entry, AddedState &added) {
    Operation *end = entry.front().getTerminator();
    graph::ExprBuilder b(end);
    auto scalarOf = [](Type element) { return TensorType::get({}, element); };
    Expr inverse = unscale ? 1 / readLossScale(b, added).cast(b.getF64Type()) : Expr();
    auto widened = [&](graph::GradientOp op) {
      b.setLoc(op.getLoc());
      Type element = summedType(typeOf(op.getValue())).getElementType();
      Expr wide = b.of(op.getValue()).cast(element);
      return unscale ? wide * inverse.cast(element) : wide;
    };
    auto gradients = llvm::filter_to_vector(entry.getOps<graph::GradientOp>(), parameterOf);

    Expr total = b.filled(scalarOf(b.getF64Type()), 0);
    auto sums = llvm::map_to_vector(
        gradients, [&](graph::GradientOp op) { return sumOfSquares(widened(op)); });
    b.setLoc(end->getLoc());
    for (Expr sum : sums)
      total = total + sum;
    Expr norm = graph::apply<graph::SqrtOp>(total);
    auto report = [&](const Purpose &purpose, Expr value) {
      AddedState::write(added.read(b, purpose, value.type()), value);
    };
    report({plan::Role::output, "grad_norm"}, norm.cast(b.getF32Type()));
    if (flagNonfinite)
      report(skipped, isNonfinite(norm));
    if (maxNorm == 0 && !unscale)
      return;

    Expr scale = norm.filled(1);
    if (maxNorm != 0) {
      Expr limit = added.read(b, {plan::Role::hyperparameter, "clip_norm"}, norm.type(), maxNorm);
      scale = graph::apply<graph::MinimumOp>(limit / (norm + 1e-6), 1);
    }
    for (graph::GradientOp op : gradients) {
      Expr gradient = widened(op);
      op.getValueMutable().assign(gradient * scale.cast(gradient.type().getElementType()));
      op->moveBefore(end);
    }
  }
};

} // namespace
} // namespace berth::optimizer
