// Checks of the ops whose types are written out rather than inferred.

#include "dialects/Names.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/graph/Inference.h"

using namespace mlir;

namespace berth::graph {

template <typename Op>
static LogicalResult verifyState(Op op) {
  if (failed(verifyTensorType(op.getLoc(), op.getType())))
    return failure();
  if (op.getType().varies())
    return op.emitOpError("outlasts a call, so its sizes cannot vary as in ") << op.getType();
  Attribute initializer = op.getInitializerAttr();
  if (!initializer)
    return success();
  if (auto dense = dyn_cast<DenseElementsAttr>(initializer);
      dense && dense.getType() == op.getType())
    return success();
  if (!isa<NormalAttr, UniformAttr>(initializer))
    return op.emitOpError("needs #graph.normal, #graph.uniform or dense<...> as its initializer");
  if (!isa<FloatType>(op.getType().getElementType()))
    return op.emitOpError("has a random initializer, but ") << op.getType() << " is not of floats";
  return success();
}

LogicalResult ParameterOp::verify() {
  if (getTraining() == Training::trainable && !isa<FloatType>(getType().getElementType()))
    return emitOpError("is trainable, but ") << getType() << " has no gradient";
  return verifyState(*this);
}

LogicalResult BufferOp::verify() { return verifyState(*this); }

static LogicalResult verifyStateType(Operation *user, FlatSymbolRefAttr name, Operation *state,
                                     Type type) {
  auto declared = state->getAttrOfType<TypeAttr>("type").getValue();
  if (declared == type)
    return success();
  InFlightDiagnostic error = user->emitOpError("uses ") << name << " as " << type;
  error.attachNote(state->getLoc()) << "it is declared as " << declared;
  return error;
}

/// "; did you mean @name?" if one of `Ops` is named nearly so.
template <typename... Ops>
static std::string suggestState(Operation *user, StringRef name) {
  std::vector<std::string> known;
  for (Operation &op : SymbolTable::getNearestSymbolTable(user)->getRegion(0).front())
    if (isa<Ops...>(op))
      known.push_back(SymbolTable::getSymbolName(&op).str());
  std::string text;
  if (std::optional<StringRef> nearest = nearestWord(name, known))
    llvm::raw_string_ostream(text)
        << "; did you mean " << FlatSymbolRefAttr::get(user->getContext(), *nearest) << "?";
  return text;
}

LogicalResult ReadOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *state = symbols.lookupNearestSymbolFrom(*this, getStateAttr());
  if (!isa_and_present<ParameterOp, BufferOp>(state))
    return emitOpError("finds no parameter or buffer named ")
           << getStateAttr() << suggestState<ParameterOp, BufferOp>(*this, getState());
  return verifyStateType(*this, getStateAttr(), state, getType());
}

LogicalResult WriteOp::verifySymbolUses(SymbolTableCollection &symbols) {
  Operation *state = symbols.lookupNearestSymbolFrom(*this, getStateAttr());
  if (!isa_and_present<ParameterOp, BufferOp>(state))
    return emitOpError("finds no buffer named ")
           << getStateAttr() << suggestState<BufferOp>(*this, getState());
  return verifyStateType(*this, getStateAttr(), state, getValue().getType());
}

LogicalResult IotaOp::verify() {
  if (getType().getRank() != 1)
    return emitOpError("gives a vector, not ") << getType();
  return success();
}

LogicalResult ConstantOp::verify() {
  if (getType().varies() && !getValue().isSplat())
    return emitOpError("needs one repeated value, since the sizes of ") << getType() << " vary";
  return success();
}

LogicalResult NonzeroOp::verify() {
  if (getType().getRank() != 1)
    return emitOpError("gives a vector, not ") << getType();
  return success();
}

// Its trait sees only their bounds.
LogicalResult CastOp::verify() {
  if (shapeOf(getInput()) != getType().getShape())
    return emitOpError("cannot change the shape of ")
           << getInput().getType() << " to that of " << getType();
  return success();
}

LogicalResult ReshapeOp::verify() {
  if (failed(verifyTensorType(getLoc(), getInput().getType())) ||
      failed(verifyTensorType(getLoc(), getType())))
    return failure();
  if (elementsOf(getInput()) != elementsOf(getResult()))
    return emitOpError("cannot make the ")
           << elementsOf(getInput()) << " elements of " << getInput().getType() << " into the "
           << elementsOf(getResult()) << " of " << getType();
  return success();
}

LogicalResult BroadcastOp::verify() {
  if (broadcastShapes(shapeOf(getInput()), getType().getShape()) != Shape(getType().getShape()))
    return emitOpError("cannot broadcast ") << getInput().getType() << " to " << getType();
  return success();
}

LogicalResult CotangentOp::inferReturnTypes(MLIRContext *, std::optional<Location>, Adaptor op,
                                            SmallVectorImpl<Type> &types) {
  llvm::append_range(types, op.getIntercepted().getTypes());
  return success();
}

LogicalResult CotangentOp::verify() {
  auto isIntercepted = [](Value value) { return value.getDefiningOp<InterceptOp>() != nullptr; };
  if (getIntercepted().empty() || !llvm::all_of(getIntercepted(), isIntercepted))
    return emitOpError("takes the results of one or more graph.intercept");
  return success();
}

LogicalResult DropoutOp::verify() {
  double probability = getProbability().convertToDouble();
  if (probability >= 0 && probability <= 1)
    return success();
  return emitOpError("needs a probability from 0 to 1, not ") << probability;
}

} // namespace berth::graph
