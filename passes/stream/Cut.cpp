#include "passes/stream/Cut.h"

using namespace mlir;

namespace berth::stream {

using graph::AxisSignature;

/// There is no answer if the factor lies inside another: a piece would be many separate runs.
static std::optional<int64_t> axisLedBy(AxisSignature::Factor factor,
                                        ArrayRef<AxisSignature::Axis> axes) {
  for (auto [number, axis] : llvm::enumerate(axes))
    if (llvm::is_contained(axis, factor))
      return axis.front() == factor ? std::optional<int64_t>(number) : std::nullopt;
  return Cut::whole;
}

static std::optional<Cut> cutAlong(Operation *op, AxisSignature::Place place) {
  auto described = dyn_cast<graph::HasAxes>(op);
  if (!described)
    return std::nullopt;
  AxisSignature signature = described.getAxisSignature();
  unsigned operands = op->getNumOperands();

  const AxisSignature::Axis &factors = signature.tensor(place.tensor)[place.axis];
  if (factors.empty())
    return std::nullopt;

  Cut cut;
  cut.parts = signature.size(factors.front());
  for (unsigned tensor = 0; tensor < operands + op->getNumResults(); ++tensor) {
    std::optional<int64_t> axis = axisLedBy(factors.front(), signature.tensor(tensor));
    if (!axis)
      return std::nullopt;
    (tensor < operands ? cut.operandAxes : cut.resultAxes).push_back(*axis);
  }
  if (cut.sums())
    cut.addend = signature.addend;
  return cut;
}

std::optional<Cut> cutAlong(OpOperand &operand, int64_t axis) {
  return cutAlong(operand.getOwner(), {operand.getOperandNumber(), axis});
}

std::optional<Cut> cutAlong(OpResult result, int64_t axis) {
  Operation *op = result.getOwner();
  return cutAlong(op, {op->getNumOperands() + result.getResultNumber(), axis});
}

bool isHeavy(Operation *op) {
  auto routine = dyn_cast<graph::Routine>(op);
  return routine && routine.getRoutineCall().flops > 0;
}

} // namespace berth::stream
