// Max and average pooling: their types, axes and derivatives, and the routines behind them.

#include "dialects/graph/Window.h"

using namespace mlir;

namespace berth::graph {

template <typename Op>
static Window windowOf(Op op) {
  return {op, op.getWindow()};
}

template <typename Adaptor>
static LogicalResult inferPool(std::optional<Location> loc, Adaptor op,
                               SmallVectorImpl<Type> &types) {
  Value input = op.getInput();
  if (failed(verifySpatial(loc, input, "input")))
    return failure();
  return windowOf(op).infer(loc, input, shapeOf(input)[1], /*transposed=*/false, types);
}

LogicalResult MaxPoolOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc, Adaptor op,
                                          SmallVectorImpl<Type> &types) {
  return inferPool(loc, op, types);
}

LogicalResult AveragePoolOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                              Adaptor op, SmallVectorImpl<Type> &types) {
  return inferPool(loc, op, types);
}

/// The expansion and the derivative both build this, and CSE leaves one copy.
static MaxPoolForwardOp findWinners(MaxPoolOp op, Expr input) {
  ImplicitLocOpBuilder &b = input.getBuilder();
  TensorType out = channelsLastType(op.getResult());
  Shape winners(out.getShape().drop_back());
  winners.push_back(std::max(1U, llvm::Log2_64_Ceil(llvm::product_of(op.getWindow()))));
  winners.push_back(out.getShape().back().ceilDiv(8));
  return windowOf(op).routine<MaxPoolForwardOp>(b, {out, TensorType::get(winners, b.getI8Type())},
                                                Value(channelsLast(input)));
}

Expr MaxPoolOp::expand(ExprBuilder &b) {
  return channelsFirst(b.of(findWinners(*this, b.of(getInput())).getResult()), getResult());
}

Expr MaxPoolOp::pullback(unsigned, Expr g) {
  Value winners = findWinners(*this, g.of(getInput())).getWinners();
  Value spread = windowOf(*this).routine<MaxPoolBackwardOp>(
      g.getBuilder(), channelsLastType(getInput()), {Value(channelsLast(g)), winners});
  return channelsFirst(g.of(spread), getInput());
}

template <typename Routine>
static Expr averaged(AveragePoolOp op, Expr x, Value like) {
  Value result =
      windowOf(op).routine<Routine>(x.getBuilder(), channelsLastType(like), Value(channelsLast(x)));
  return channelsFirst(x.of(result), like);
}

Expr AveragePoolOp::expand(ExprBuilder &b) {
  return averaged<AveragePoolForwardOp>(*this, b.of(getInput()), getResult());
}

Expr AveragePoolOp::pullback(unsigned, Expr g) {
  return averaged<AveragePoolBackwardOp>(*this, g, getInput());
}

AxisSignature MaxPoolOp::getAxisSignature() { return AxisSignature::broadcasting(*this, {2, 3}); }
AxisSignature AveragePoolOp::getAxisSignature() {
  return AxisSignature::broadcasting(*this, {2, 3});
}

// Eight channels share each byte of the winners, so channels are no factor.
AxisSignature MaxPoolForwardOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"b___", "b___", "b____"});
}
AxisSignature MaxPoolBackwardOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"b___", "b____", "b___"});
}
AxisSignature AveragePoolForwardOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"b__c", "b__c"});
}
AxisSignature AveragePoolBackwardOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"b__c", "b__c"});
}

RoutineCall MaxPoolForwardOp::getRoutineCall() { return windowCall(*this, "maxPool", 1); }
RoutineCall MaxPoolBackwardOp::getRoutineCall() { return windowCall(*this, "maxPoolBackward", 2); }
RoutineCall AveragePoolForwardOp::getRoutineCall() { return windowCall(*this, "averagePool", 1); }
RoutineCall AveragePoolBackwardOp::getRoutineCall() {
  return windowCall(*this, "averagePoolBackward", 1);
}

} // namespace berth::graph
