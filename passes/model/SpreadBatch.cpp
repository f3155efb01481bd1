// The batch spreads from the inputs to the users and producers of each tensor that has it, as their
// axis signatures say. So it also reaches masks and counters that are made at the batch's size, and
// leaves alone an inner axis that only happens to be as long.

#include "passes/model/SpreadBatch.h"

#include "dialects/graph/GraphOps.h"

#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace berth::model {
namespace {

class Spreader {
public:
  Spreader(func::FuncOp entry, int64_t batch) : batch(batch) {
    for (Value input : entry.getArguments())
      if (rankOf(input) > 0 && shapeOf(input).front() == batch)
        mark({input, 0, 1});
  }

  std::optional<Location> resize(Size wanted) {
    while (!pending.empty()) {
      Place place = pending.pop_back_val();
      for (OpOperand &use : place.tensor.getUses())
        spread(place, use.getOwner(), use.getOperandNumber());
      if (auto result = dyn_cast<OpResult>(place.tensor))
        spread(place, result.getOwner(),
               result.getOwner()->getNumOperands() + result.getResultNumber());
    }
    for (auto [tensor, axis] : batched) {
      Shape shape(shapeOf(tensor));
      shape[axis] = shape[axis] / batch * wanted;
      tensor.setType(typeOf(tensor).clone(shape));
      for (Operation *user : tensor.getUsers())
        resizeCheck(user, wanted);
      if (auto constant = tensor.getDefiningOp<graph::ConstantOp>()) {
        if (!constant.getValue().isSplat())
          return tensor.getLoc();
        constant.setValueAttr(constant.getValue().resizeSplat(typeOf(tensor)));
      }
    }
    return std::nullopt;
  }

private:
  /// Where a reshape has merged the batch with other axes, one sample's positions are `run` apart
  /// from the next one's.
  struct Place {
    Value tensor;
    int64_t axis;
    Size run;
  };

  /// A check on the numbers of samples would else no longer fold away, and so change the plan.
  /// Its bound may only happen to be the batch, so a batch that varies, which is run, leaves it.
  void resizeCheck(Operation *op, Size wanted) const {
    auto check = dyn_cast<graph::CheckIndexOp>(op);
    if (!check || !wanted.isConstant() || check.getUpper() != batch)
      return;
    check.setUpperAttr(bounded::attributeOf(op->getContext(), wanted));
    if (check.getLower() == -batch)
      check.setLowerAttr(bounded::attributeOf(op->getContext(), -wanted));
  }

  void mark(Place place) {
    if (shapeOf(place.tensor)[place.axis].isMultipleOf(batch * place.run) &&
        batched.insert({place.tensor, place.axis}))
      pending.push_back(place);
  }

  void spreadThroughReshape(Place place, Value other) {
    Size stride = stridesOf(shapeOf(place.tensor))[place.axis] * place.run;
    for (auto [axis, own] : llvm::enumerate(stridesOf(shapeOf(other))))
      if (own != 0 && stride.isMultipleOf(own))
        mark({other, static_cast<int64_t>(axis), stride / own});
  }

  /// `number` counts the op's operands, and then its results.
  void spread(Place place, Operation *op, unsigned number) {
    if (auto reshape = dyn_cast<graph::ReshapeOp>(op))
      return spreadThroughReshape(place, number == 0 ? reshape.getResult() : reshape.getInput());
    if (op->hasTrait<OpTrait::IsTerminator>() || op->getNumResults() == 0)
      return;
    unsigned operands = op->getNumOperands();
    auto hasAxes = dyn_cast<graph::HasAxes>(op);
    graph::AxisSignature signature =
        hasAxes ? hasAxes.getAxisSignature() : graph::AxisSignature(op);
    auto factorsAt = [&](unsigned tensor, int64_t axis) {
      return (tensor < operands ? signature.operand(tensor)
                                : signature.result(tensor - operands))[axis];
    };
    Size size = shapeOf(place.tensor)[place.axis];
    for (unsigned tensor = 0; tensor < operands + op->getNumResults(); ++tensor) {
      Value other = tensor < operands ? op->getOperand(tensor) : op->getResult(tensor - operands);
      for (int64_t axis = 0; axis < rankOf(other); ++axis) {
        auto factors = factorsAt(tensor, axis);
        // An op that mixes an axis, as BatchNorm does the batch, leaves it where it was.
        bool staysPut = axis == place.axis && rankOf(other) == rankOf(place.tensor) &&
                        (tensor < operands) != (number < operands);
        if (shapeOf(other)[axis] == size && factors == factorsAt(number, place.axis) &&
            (!factors.empty() || staysPut))
          mark({other, axis, place.run});
      }
    }
  }

  int64_t batch;
  llvm::SetVector<std::pair<Value, int64_t>> batched;
  SmallVector<Place> pending;
};

} // namespace

Value firstBatchedInput(func::FuncOp entry) {
  auto inputs = entry.getArguments();
  const auto *found = llvm::find_if(inputs, [](Value input) { return rankOf(input) > 0; });
  return found == inputs.end() ? Value() : Value(*found);
}

std::optional<Location> spreadBatch(func::FuncOp entry, Size wanted) {
  int64_t written = boundsOf(firstBatchedInput(entry)).front();
  std::optional<Location> misfit = Spreader(entry, written).resize(wanted);
  entry.setFunctionType(FunctionType::get(entry.getContext(), entry.front().getArgumentTypes(),
                                          entry.front().getTerminator()->getOperandTypes()));
  return misfit;
}

std::optional<Location> findMisfit(ModuleOp model) {
  std::optional<Location> misfit;
  ScopedDiagnosticHandler quiet(model.getContext(), [&](Diagnostic &diagnostic) {
    misfit = misfit.value_or(diagnostic.getLocation());
  });
  if (succeeded(mlir::verify(model)))
    return std::nullopt;
  return misfit.value_or(model.getLoc());
}

} // namespace berth::model
