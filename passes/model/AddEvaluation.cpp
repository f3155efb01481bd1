// AddEvaluation: gives a model that only trains an entry that evaluates it.
//
// Ensures: unless some entry evaluates already, `evaluate` is the first training entry without its
//   dropout. It is an error if that entry does more that eval mode would change.

#define GEN_PASS_DEF_ADDEVALUATION
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::model {
namespace {

/// One that only predicts does not count.
func::FuncOp firstWithLoss(ModuleOp model, graph::EntryKind kind) {
  for (auto entry : model.getOps<func::FuncOp>())
    if (graph::entryKind(entry) == kind && entry.getNumResults() > 0 &&
        cast<ShapedType>(entry.getResultTypes().front()).getRank() == 0)
      return entry;
  return {};
}

bool onlySeedsAttention(Operation *draw) {
  return !isFloat(draw->getResult(0)) &&
         llvm::all_of(draw->getUsers(), llvm::IsaPred<graph::AttentionOp>);
}

LogicalResult refuse(Location loc, const Twine &reason) {
  InFlightDiagnostic error = emitError(loc) << "cannot derive an evaluation entry: " << reason;
  error.attachNote() << "write one with graph.entry = \"evaluate\", or pass evaluate=True to "
                        "berth.export";
  return error;
}

LogicalResult derive(func::FuncOp train, const std::string &name) {
  auto model = train->getParentOfType<ModuleOp>();
  if (Operation *owner = model.lookupSymbol(name))
    return refuse(owner->getLoc(), "the name '" + name + "' is taken");
  for (Operation &op : train.getOps()) {
    // Batch normalization looks like this, and would use its running statistics instead.
    if (auto write = dyn_cast<graph::WriteOp>(op))
      return refuse(op.getLoc(), "training writes the buffer '" + write.getState() + "'");
    if (isa<graph::RandomOp>(op) && !onlySeedsAttention(&op))
      return refuse(op.getLoc(), "training draws random numbers other than for dropout");
  }

  Builder b(model.getContext());
  func::FuncOp entry = train.clone();
  model.push_back(entry);
  entry.setSymName(name);
  entry->setAttr(graph::entryAttribute, b.getStringAttr("evaluate"));
  entry->setAttr(graph::variantAttribute,
                 FlatSymbolRefAttr::get(b.getContext(), graph::originalName(train)));
  for (unsigned result = 0; result < entry.getNumResults(); ++result)
    entry.setResultAttr(result, graph::nameAttribute,
                        b.getStringAttr(graph::outputName(train, result)));
  for (auto dropout : llvm::make_early_inc_range(entry.getOps<graph::DropoutOp>())) {
    dropout.replaceAllUsesWith(dropout.getInput());
    dropout.erase();
  }
  // The seeds are left unused, and so are dropped.
  for (auto attention : entry.getOps<graph::AttentionOp>()) {
    attention.getSeedsMutable().clear();
    attention.removeDropoutAttr();
  }
  return success();
}

LogicalResult addEvaluation(ModuleOp model) {
  func::FuncOp first = firstWithLoss(model, graph::EntryKind::Train);
  if (!first)
    return refuse(model.getLoc(), "no entry trains");
  auto shapes = llvm::filter_to_vector(model.getOps<func::FuncOp>(), [&](func::FuncOp entry) {
    return graph::entryKind(entry) == graph::EntryKind::Train &&
           graph::originalName(entry) == graph::originalName(first);
  });
  for (auto [number, train] : llvm::enumerate(shapes))
    if (failed(derive(train, number == 0 ? "evaluate" : "evaluate_" + std::to_string(number))))
      return failure();
  return success();
}

struct AddEvaluation : impl::AddEvaluationBase<AddEvaluation> {
  using AddEvaluationBase::AddEvaluationBase;

  void transform() override {
    ModuleOp model = getOperation();
    bool isPresent = byName ? model.lookupSymbol<func::FuncOp>("evaluate")
                            : firstWithLoss(model, graph::EntryKind::Evaluate);
    if (!isPresent && failed(addEvaluation(model)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
