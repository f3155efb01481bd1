// LowerUnsigned: replaces ui8 by i8 with the same bits.
//
//   %y = graph.cast %x : ui8 to f32     ->     %wide = graph.cast %x : i8 to i32
//                                              %y = graph.cast (%wide & 255) to f32
//
// Ensures: no value is unsigned, so no later pass needs to ask. State, arguments and results that
//   were are marked, and their bindings will be ui8 again.

#define GEN_PASS_DEF_LOWERUNSIGNED
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::model {
namespace {

bool isUnsigned(Type type) { return getElementTypeOrSelf(type).isUnsignedInteger(); }

Type signless(Type type) {
  return isUnsigned(type) ? cast<TensorType>(type).clone(IntegerType::get(type.getContext(), 8))
                          : type;
}

DenseElementsAttr signless(DenseElementsAttr elements) {
  return elements.bitcast(IntegerType::get(elements.getContext(), 8));
}

template <typename State>
void lowerState(ModuleOp model) {
  for (State state : model.getOps<State>()) {
    if (!isUnsigned(state.getType()))
      continue;
    state.setType(cast<TensorType>(signless(state.getType())));
    if (auto elements = dyn_cast_if_present<DenseElementsAttr>(state.getInitializerAttr()))
      state.setInitializerAttr(signless(elements));
    state->setAttr(plan::unsignedAttribute, UnitAttr::get(model.getContext()));
  }
}

void lowerEntry(func::FuncOp entry) {
  graph::ExprBuilder b(entry);
  SmallVector<OpOperand *> readAsNumbers;
  SmallVector<graph::CastOp> narrowings;
  for (Operation &op : entry.front()) {
    auto conversion = dyn_cast<graph::CastOp>(op);
    bool keepsBits = conversion && getElementTypeOrSelf(conversion).isInteger(8);
    if (isa<graph::CastOp, graph::CompareOp>(op) && !keepsBits)
      for (OpOperand &operand : op.getOpOperands())
        if (isUnsigned(operand.get().getType()))
          readAsNumbers.push_back(&operand);
    if (conversion && isUnsigned(conversion.getType()) && isFloat(conversion.getInput()))
      narrowings.push_back(conversion);
  }

  for (BlockArgument argument : entry.getArguments()) {
    if (isUnsigned(argument.getType()))
      entry.setArgAttr(argument.getArgNumber(), plan::unsignedAttribute, b.getUnitAttr());
    argument.setType(signless(argument.getType()));
  }
  for (auto [number, type] : llvm::enumerate(entry.getResultTypes()))
    if (isUnsigned(type))
      entry.setResultAttr(number, plan::unsignedAttribute, b.getUnitAttr());
  for (Operation &op : entry.front()) {
    if (auto constant = dyn_cast<graph::ConstantOp>(op); constant && isUnsigned(constant.getType()))
      constant.setValueAttr(signless(constant.getValue()));
    for (Value result : op.getResults())
      result.setType(signless(result.getType()));
  }
  entry.setType(b.getFunctionType(entry.front().getArgumentTypes(),
                                  entry.front().getTerminator()->getOperandTypes()));

  for (OpOperand *operand : readAsNumbers) {
    graph::ExprBuilder at(operand->getOwner());
    operand->set(at.of(operand->get()).cast(at.getI32Type()) & 255);
  }
  // A float above 127 is out of an i8's range.
  for (graph::CastOp conversion : narrowings) {
    graph::ExprBuilder at(conversion);
    conversion.getInputMutable().assign(at.of(conversion.getInput()).cast(at.getI32Type()));
  }
}

struct LowerUnsigned : impl::LowerUnsignedBase<LowerUnsigned> {
  void transform() override {
    lowerState<graph::ParameterOp>(getOperation());
    lowerState<graph::BufferOp>(getOperation());
    llvm::for_each(getOperation().getOps<func::FuncOp>(), lowerEntry);
  }
};

} // namespace
} // namespace berth::model
