// AdaptScale: lowers the loss's scale after a skipped update, and raises it after many others.
//
// Expects: `optimizer.skipped` from clip-gradients, and skip-nonfinite done, which would undo this.
// Method: that of torch.amp.GradScaler, with its defaults as hyperparameters.

#define GEN_PASS_DEF_ADAPTSCALE
#include "passes/Passes.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

void adapt(Value skips, graph::ExprBuilder &b, AddedState &added) {
  auto scalar = [&](plan::Role role, StringRef slot, double initial) {
    return added.read(b, {role, slot}, TensorType::get({}, b.getF64Type()), initial);
  };
  Expr scale = readLossScale(b, added);
  Expr tracker = scalar(plan::Role::optimizer, "growth_tracker", 0);
  auto times = [&](StringRef slot, double initial) {
    return (scale.cast(b.getF64Type()) * scalar(plan::Role::hyperparameter, slot, initial))
        .cast(b.getF32Type());
  };
  Expr grown = times("growth_factor", 2);
  Expr shrunk = times("backoff_factor", 0.5);
  Expr isDue = tracker + 1 == scalar(plan::Role::hyperparameter, "growth_interval", 2000);
  Expr unlessSkipped = select(isDue, select(isNonfinite(grown), scale, grown), scale);
  AddedState::write(scale, select(b.of(skips), shrunk, unlessSkipped));
  AddedState::write(tracker, select(b.of(skips) | isDue, 0, tracker + 1));
}

struct AdaptScale : impl::AdaptScaleBase<AdaptScale> {
  void transform() override {
    AddedState added(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>())
      for (auto flag : llvm::to_vector(entry.getOps<graph::WriteOp>()))
        if (flag.getState() == skipped.name()) {
          graph::ExprBuilder b(entry.front().getTerminator());
          adapt(flag.getValue(), b, added);
        }
    if (failed(added.status()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::optimizer
