// ChooseEntry: keeps one entry, to run for its results alone.
//
// Ensures: the only entries are that one, which comes first, and its other shapes. They only
//   evaluate, dropout and all, unless they train and a gradient is among their results.

#define GEN_PASS_DEF_CHOOSEENTRY
#include "dialects/Names.h"
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/autodiff/GradientFlow.h"

#include <set>

using namespace mlir;

namespace berth::model {
namespace {

/// What the shapes of one entry have in common. An evaluation is a variant of training too.
auto identityOf(func::FuncOp entry) {
  std::set<std::string> inputs;
  std::vector<std::string> outputs;
  for (unsigned number : llvm::seq(entry.getNumArguments()))
    inputs.insert(graph::inputName(entry, number));
  for (unsigned number : llvm::seq(entry.getNumResults()))
    outputs.push_back(graph::outputName(entry, number));
  return std::tuple(graph::originalName(entry), graph::entryKind(entry), inputs, outputs);
}

bool needsBackward(func::FuncOp entry) {
  autodiff::GradientFlow flow(entry);
  auto isWrt = [&](unsigned number) { return entry.getArgAttr(number, graph::wrtAttribute); };
  auto showsGradient = [](Operation *op) {
    return isa<graph::WriteOp>(op) || llvm::any_of(op->getUsers(), llvm::IsaPred<func::ReturnOp>);
  };
  return graph::entryKind(entry) == graph::EntryKind::Train &&
         (llvm::any_of(llvm::seq(entry.getNumArguments()), isWrt) ||
          llvm::any_of(flow.ownBackward(), showsGradient));
}

void dropBackward(func::FuncOp entry) {
  Builder b(entry.getContext());
  for (unsigned result : llvm::seq(entry.getNumResults()))
    entry.setResultAttr(result, graph::nameAttribute,
                        b.getStringAttr(graph::outputName(entry, result)));
  entry->setAttr(graph::entryAttribute, b.getStringAttr("evaluate"));
}

LogicalResult chooseEntry(ModuleOp model, StringRef name) {
  auto entries = llvm::to_vector(model.getOps<func::FuncOp>());
  auto chosen = model.lookupSymbol<func::FuncOp>(name);
  if (!chosen) {
    auto names = llvm::map_to_vector(
        entries, [](func::FuncOp entry) { return printable(entry.getName().str()); });
    std::optional<StringRef> nearest = nearestWord(name, names);
    return emitError(model.getLoc(), "the model has no entry '" + printable(name.str()) + "'; " +
                                         (nearest ? "did you mean '" + nearest->str() + "'?"
                                                  : "it has '" + llvm::join(names, "', '") + "'"));
  }
  auto identity = identityOf(chosen);
  if (chosen != entries.front())
    chosen->moveBefore(entries.front());
  chosen->removeAttr(graph::variantAttribute);
  for (func::FuncOp entry : entries) {
    if (entry != chosen && identityOf(entry) != identity) {
      entry.erase();
      continue;
    }
    if (entry != chosen)
      entry->setAttr(graph::variantAttribute, FlatSymbolRefAttr::get(chosen));
    if (!needsBackward(entry))
      dropBackward(entry);
  }
  return success();
}

struct ChooseEntry : impl::ChooseEntryBase<ChooseEntry> {
  using ChooseEntryBase::ChooseEntryBase;

  void transform() override {
    if (failed(chooseEntry(getOperation(), entry)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
