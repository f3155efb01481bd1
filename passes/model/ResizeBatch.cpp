// ResizeBatch: gives a model another batch size, or another bound on it.
//
// Ensures: the right sizes, but only to plan with: a constant that stands for the batch size keeps
//   its value.
// Method: a fixed batch is spread through each entry. One that is a named size gets its new bound
//   wherever it is named.

#define GEN_PASS_DEF_RESIZEBATCH
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/model/SpreadBatch.h"

using namespace mlir;

namespace berth::model {
namespace {

LogicalResult cannotFollow(Location location) {
  return emitError(
      location,
      "cannot follow the batch through this op; export the model at each size, and plan those");
}

/// Gives symbols other bounds.
class Rebounder {
public:
  Rebounder(const Atom &batch, int64_t bound) { setBound(batch, bound); }

  void apply(ModuleOp model) {
    // A count that could be all of its mask still can.
    model.walk([&](graph::NonzeroOp op) {
      const Atom *count = elementsOf(op).atom();
      if (count && count->kind == Atom::Kind::Symbol &&
          count->highest == maxElementsOf(op.getMask()))
        setBound(*count, replaced(elementsOf(op.getMask())).highest());
    });
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](bounded::TensorType type) -> Type { return replaced(type); });
    replacer.addReplacement([&](bounded::SizeAttr size) {
      return bounded::attributeOf(size.getContext(), replaced(size.getValue()));
    });
    replacer.addReplacement([&](SplatElementsAttr splat) -> Attribute {
      return splat.resizeSplat(replaced(splat.getType()));
    });
    replacer.recursivelyReplaceElementsIn(model, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }

private:
  void setBound(const Atom &symbol, int64_t bound) {
    symbols.try_emplace(&symbol, Size::symbol(symbol.name, std::min(symbol.lowest, bound), bound));
  }

  Size replaced(Size size) const {
    return size.replacing([&](const Atom &atom) {
      return symbols.contains(&atom) ? std::optional(symbols.at(&atom)) : std::nullopt;
    });
  }

  TensorType replaced(Type type) const {
    auto tensor = cast<TensorType>(type);
    return tensor.clone(
        llvm::map_to_vector(tensor.getShape(), [&](Size size) { return replaced(size); }));
  }

  DenseMap<const Atom *, Size> symbols;
};

/// The first axis of the main entry's first input.
FailureOr<Size> batchOf(ModuleOp model) {
  auto entries = llvm::to_vector(model.getOps<func::FuncOp>());
  auto *training = llvm::find_if(entries, [](func::FuncOp entry) {
    return graph::entryKind(entry) == graph::EntryKind::Train;
  });
  Value input = entries.empty()
                    ? Value()
                    : firstBatchedInput(training == entries.end() ? entries.front() : *training);
  if (!input)
    return emitError(model.getLoc(), "the model has no batch: none of its inputs has an axis");
  Size batch = shapeOf(input).front();
  if (const Atom *named = batch.atom(); named && named->kind == Atom::Kind::Symbol)
    return batch;
  if (!batch.isConstant())
    return emitError(input.getLoc(), "the batch is ")
           << batch << ", which is neither a number nor one name; plan with other bounds instead";
  if (batch.highest() < 2)
    return emitError(
        model.getLoc(),
        "a batch of 1 cannot be told from an axis that broadcasts; give an example of 2 or more");
  return batch;
}

LogicalResult resizeEntries(ModuleOp model, int64_t written, int64_t batch) {
  for (auto entry : model.getOps<func::FuncOp>())
    if (Value input = firstBatchedInput(entry); input && shapeOf(input).front() == written)
      if (std::optional<Location> misfit = spreadBatch(entry, batch))
        return cannotFollow(*misfit);
  return success();
}

LogicalResult resizeBatch(ModuleOp model, int64_t batch) {
  std::optional<Size> written = batchOf(model);
  if (!written)
    return failure();
  if (const Atom *named = written->atom())
    Rebounder(*named, batch).apply(model);
  else if (failed(resizeEntries(model, written->highest(), batch)))
    return failure();

  std::optional<Location> misfit = findMisfit(model);
  return misfit ? cannotFollow(*misfit) : success();
}

struct ResizeBatch : impl::ResizeBatchBase<ResizeBatch> {
  using ResizeBatchBase::ResizeBatchBase;

  void transform() override {
    if (failed(resizeBatch(getOperation(), batch)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
