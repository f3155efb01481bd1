#include "passes/State.h"

#include "dialects/Names.h"

using namespace mlir;

namespace berth {

std::string Purpose::name() const {
  if (group)
    return (scope + "." + Twine(*group) + "." + slot).str();
  return ((owner.empty() ? scope : owner) + "." + slot).str();
}

AddedState::AddedState(ModuleOp model) : symbols(model) {
  for (Operation &op : *model.getBody())
    for (StringRef name : namesOf(&op))
      owners[name] = &op;
}

/// By an earlier pass.
static bool wasAddedFor(Operation *state, const Purpose &purpose) {
  auto buffer = dyn_cast<graph::BufferOp>(state);
  return buffer && buffer.getSlot() == purpose.slot &&
         buffer.getOwner().value_or("") == purpose.owner;
}

graph::Expr AddedState::read(graph::ExprBuilder &b, const Purpose &purpose, TensorType type,
                             double initial) {
  StringAttr symbol = b.getStringAttr(purpose.name());
  if (Operation *owner = owners.lookup(symbol); owner && !wasAddedFor(owner, purpose)) {
    emitError(owner->getLoc()) << "the name " << symbol << " is reserved for Berth's own state";
    owners.erase(symbol);
    clashed = true;
  }
  if (!symbols.lookup(symbol)) {
    Attribute element = graph::scalarAttribute(type.getElementType(), initial);
    OpBuilder detached(b.getContext());
    auto buffer = graph::BufferOp::create(
        detached, b.getLoc(), symbol, TypeAttr::get(type), DenseElementsAttr::get(type, element),
        ArrayAttr(), b.getStringAttr(plan::stringifyRole(purpose.role)),
        purpose.owner.empty() ? StringAttr() : b.getStringAttr(purpose.owner),
        b.getStringAttr(purpose.slot),
        purpose.group ? b.getI64IntegerAttr(*purpose.group) : IntegerAttr());
    symbols.insert(buffer);
  }
  return b.of(graph::ReadOp::create(b, type, symbol));
}

void AddedState::write(graph::Expr read, Value value) {
  auto state = Value(read).getDefiningOp<graph::ReadOp>().getStateAttr();
  graph::WriteOp::create(read.getBuilder(), state, value);
}

} // namespace berth
