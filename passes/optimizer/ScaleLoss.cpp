// ScaleLoss: multiplies the loss's cotangent by a scale, so that f16 gradients do not vanish.
//
// Expects: differentiated entries.
// Ensures: each gradient of a parameter is `optimizer.loss_scale` times what it was, and those of
//   arguments are as they were.
// Order: clip-gradients divides the scale out again, and adapt-scale changes it. Without an
//   optimizer, both are the caller's to do.

#define GEN_PASS_DEF_SCALELOSS
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

struct ScaleLoss : impl::ScaleLossBase<ScaleLoss> {
  using ScaleLossBase::ScaleLossBase;

  void transform() override {
    AddedState added(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (graph::entryKind(entry) == graph::EntryKind::Train)
        scale(entry, added);
    if (failed(added.status()))
      signalPassFailure();
  }

  void scale(func::FuncOp entry, AddedState &added) {
    graph::BackwardOp boundary = *entry.getOps<graph::BackwardOp>().begin();
    graph::ExprBuilder b(boundary);
    b.setInsertionPointAfter(boundary);
    Expr factor = readLossScale(b, added, initial);
    for (Value cotangent : boundary.getCotangents()) {
      auto uses = llvm::to_vector(llvm::make_pointer_range(cotangent.getUses()));
      Expr wide = b.of(cotangent).cast(accumulatorOf(cotangent));
      Value scaled =
          (wide * factor.cast(wide.type().getElementType())).cast(getElementTypeOrSelf(cotangent));
      for (OpOperand *use : uses)
        use->set(scaled);
    }
    for (auto op : entry.getOps<graph::GradientOp>()) {
      if (parameterOf(op))
        continue;
      b.setInsertionPoint(op);
      Expr wide = b.of(op.getValue()).cast(accumulatorOf(op.getValue()));
      op.getValueMutable().assign((wide / factor.cast(wide.type().getElementType()))
                                      .cast(getElementTypeOrSelf(op.getValue())));
    }
  }
};

} // namespace
} // namespace berth::optimizer
