#include "passes/stream/HeldCopies.h"

#include "passes/Rewriting.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace berth::stream {
namespace {

/// Gives one name to values that the same unary steps make from the same source.
class ValueNumbering {
public:
  Value nameOf(Value value) {
    Operation *op = value.getDefiningOp();
    if (!isa_and_present<graph::Pointwise, graph::ViewLike>(op) || op->getNumOperands() != 1)
      return value;
    Step step = {op->getName(), op->getAttrDictionary(), value.getType(),
                 nameOf(op->getOperand(0))};
    return names.try_emplace(step, value).first->second;
  }

private:
  using Step = std::tuple<OperationName, DictionaryAttr, Type, Value>;
  DenseMap<Step, Value> names;
};

} // namespace

void mergeHeldCopies(plan::LoopOp loop) {
  SetVector<Operation *> held;
  visitUsedValuesDefinedAbove(loop->getRegions(), [&](OpOperand *read) {
    Operation *op = viewed(read->get()).getDefiningOp<graph::Pointwise>();
    if (op && op->getBlock() == loop->getBlock())
      held.insert(op);
  });
  SmallVector<Operation *> inOrder = held.takeVector();
  llvm::sort(inOrder, std::mem_fn(&Operation::isBeforeInBlock));

  ValueNumbering numbering;
  DenseMap<Value, Value> firsts;
  for (Operation *op : inOrder) {
    Value copy = op->getResult(0);
    if (auto [first, isNew] = firsts.try_emplace(numbering.nameOf(copy), copy); !isNew)
      copy.replaceAllUsesWith(first->second);
  }
}

} // namespace berth::stream
