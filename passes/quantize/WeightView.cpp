#include "passes/quantize/WeightView.h"

using namespace mlir;

namespace berth::quantize {

/// Whether the result is the operand, but for its precision or its gradient.
static bool keepsValues(Operation *op) {
  return isa_and_present<graph::CastOp, graph::DetachOp, graph::ReshapeOp, graph::BroadcastOp>(
             op) &&
         isFloat(op->getOperand(0)) && shapeOf(op->getOperand(0)) == shapeOf(op->getResult(0));
}

std::optional<WeightView> WeightView::of(Value value) {
  if (rankOf(value) != 2 || elementsOf(value) == 0 || !isFloat(value) || typeOf(value).varies())
    return std::nullopt;
  Operation *op = value.getDefiningOp();
  if (!keepsValues(op) && !isa_and_present<graph::TransposeOp, graph::SliceOp>(op))
    return WeightView{value, {.count = boundsOf(value)[0]}, {.count = boundsOf(value)[1]}};

  std::optional<WeightView> view = of(op->getOperand(0));
  if (auto transpose = dyn_cast<graph::TransposeOp>(op); view && transpose)
    view->transposed ^= transpose.getOrder().front() == 1;
  if (auto slice = dyn_cast<graph::SliceOp>(op); view && slice) {
    Positions &along = (slice.getAxis() == 1) == view->transposed ? view->rows : view->columns;
    if (!slice.getStart().isConstant())
      return std::nullopt;
    int64_t count = boundsOf(value)[slice.getAxis()];
    along = {along.first + slice.getStart().lowest() * along.step, count,
             count == 1 ? 1 : along.step * slice.getStep()};
  }
  return view;
}

} // namespace berth::quantize
