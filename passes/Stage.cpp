#include "passes/Stage.h"

#include "dialects/graph/Entry.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/plan/PlanOps.h"

using namespace mlir;

namespace berth {
namespace {

bool isGraph(Operation *op) { return !isa<plan::LaunchOp, plan::KernelOpInterface>(op); }

bool isUnbound(Operation *op) { return !isa_and_present<plan::PlanDialect>(op->getDialect()); }

bool isModel(Operation *op) {
  return isUnbound(op) && !isa<graph::BackwardOp, graph::GradientOp, graph::SaveOp>(op);
}

bool isDifferentiated(Operation *op) {
  if (auto entry = dyn_cast<func::FuncOp>(op))
    return graph::entryKind(entry) != graph::EntryKind::Train ||
           !entry.getOps<graph::BackwardOp>().empty();
  return isUnbound(op) && !op->hasAttr(plan::optimizerAttribute);
}

/// Only a split entry still takes cotangents, and gives gradients, those of its arguments.
bool isUpdated(Operation *op) {
  auto gradient = dyn_cast<graph::GradientOp>(op);
  if (!gradient && !(isa<graph::BackwardOp>(op) && op->getNumResults() > 0))
    return isUnbound(op);
  return graph::entryKind(op->getParentOfType<func::FuncOp>()) == graph::EntryKind::Split &&
         (!gradient || isa<IntegerAttr>(gradient.getOf()));
}

bool isBound(Operation *op) { return isGraph(op) && !isa<func::FuncOp>(op); }

bool isExpanded(Operation *op) { return isBound(op) && !isa<graph::Composite>(op); }

bool isLowered(Operation *op) {
  return !isa_and_present<graph::GraphDialect, func::FuncDialect>(op->getDialect());
}

bool isKernels(Operation *op) {
  return isLowered(op) && !isa<plan::AllocOp, plan::BoundOp>(op) &&
         !(isa<plan::WriteOp>(op) && isa<plan::LoopOp>(op->getParentOp()));
}

bool isUnrolled(Operation *op) { return isKernels(op) && !isa<plan::LoopOp>(op); }

bool hasBuffers(Operation *op) {
  auto launch = dyn_cast<plan::LaunchOp>(op);
  return launch ? launch.getDestinations().size() == launch.getNumResults()
                : isLowered(op) && !isa<plan::LoopOp>(op);
}

struct Rule {
  bool (*admits)(Operation *);
  StringRef wanted;
};

/// In the order of `Stage`.
constexpr Rule rules[] = {
    {[](Operation *) { return true; }, ""},
    {isGraph, "graph ops, before form-kernels"},
    {isUnbound, "functions, before bind-entries"},
    {isModel, "a model without its backward, before differentiate"},
    {isDifferentiated, "gradients, after differentiate and before attach-optimizer"},
    {isUpdated, "updates, after attach-optimizer and before bind-entries"},
    {isBound, "graph ops in entries, after bind-entries and before form-kernels"},
    {isExpanded, "entries without composite ops, after simplify=expand-layers and bind-entries"},
    {isKernels, "launches, after form-kernels and before assign-buffers"},
    {isUnrolled, "launches without loops, after unroll-loops and before assign-buffers"},
    {hasBuffers, "buffers, after assign-buffers"},
};

} // namespace

LogicalResult requireStage(ModuleOp module, Stage stage, StringRef pass) {
  const Rule &rule = rules[static_cast<size_t>(stage)];
  WalkResult walked = module.walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
    if (!rule.admits(op))
      return emitError(op->getLoc())
             << pass << " cannot take this " << op->getName() << ": it needs " << rule.wanted;
    return isa<plan::FusedOp>(op) ? WalkResult::skip() : WalkResult::advance();
  });
  return failure(walked.wasInterrupted());
}

} // namespace berth
