// PruneFrozen: drops the gradients of frozen parameters, and all work that only they needed.
//
// Expects: differentiated entries.
// Ensures: each op in backward reaches the gradient of a trainable parameter or of a graph.wrt
//   argument. Saves that nothing reads any more are left for prune-saved.

#define GEN_PASS_DEF_PRUNEFROZEN
#include "passes/Passes.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

struct PruneFrozen : impl::PruneFrozenBase<PruneFrozen> {
  void transform() override {
    SymbolTable symbols(getOperation());
    auto isFrozenGradient = [&](Operation &op) {
      auto gradient = dyn_cast<graph::GradientOp>(op);
      auto name = gradient ? dyn_cast<FlatSymbolRefAttr>(gradient.getOf()) : nullptr;
      auto parameter = name ? symbols.lookup<graph::ParameterOp>(name.getAttr()) : nullptr;
      return parameter && parameter.getTraining() == graph::Training::frozen;
    };
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (entry.getOps<graph::BackwardOp>().empty())
        continue;
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(entry.front()))) {
        if (isa<graph::BackwardOp>(op))
          break;
        if (isFrozenGradient(op) || isOpTriviallyDead(&op))
          op.erase();
      }
    }
  }
};

} // namespace
} // namespace berth::autodiff
