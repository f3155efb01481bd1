#include "passes/optimizer/Linearity.h"

#include "dialects/graph/Formulas.h"
#include "passes/Rewriting.h"

using namespace mlir;

namespace berth::optimizer {

Linearity linearityOf(Operation *op) {
  using namespace graph;
  if (isa<MulOp, DivOp, MatmulOp, ConvolutionOp, TransposedConvolutionOp>(op))
    return Linearity::Product;
  if (auto cast = dyn_cast<CastOp>(op))
    return isFloat(cast) || !isFloat(cast.getInput()) ? Linearity::Additive : Linearity::None;
  bool adds = isa<ViewLike, AddOp, SubOp, NegOp, SelectOp, SumOp, MeanOp, CumsumOp, PadOp, ConcatOp,
                  GatherOp, ScatterAddOp, EmbeddingOp, AveragePoolOp, DropoutOp, DetachOp,
                  InterceptOp, StraightThroughOp>(op);
  return adds ? Linearity::Additive : Linearity::None;
}

Operation *findNonlinearDerivative(const autodiff::GradientFlow &flow) {
  DenseSet<Value> linear;
  auto isLinear = [&](Value x) { return linear.contains(x); };
  auto isLinearOrZero = [&](Value x) { return isLinear(x) || graph::splatValue(viewed(x)) == 0.0; };
  auto keepsLinear = [&](Operation *op) {
    auto dependent = llvm::filter_to_vector(op->getOperands(),
                                            [&](Value x) { return flow.dependsOnCotangent(x); });
    if (!llvm::all_of(dependent, isLinear))
      return false;
    if (linearityOf(op) == Linearity::Product)
      return dependent.size() == 1 && (!isa<graph::DivOp>(op) || isLinear(op->getOperand(0)));
    return linearityOf(op) == Linearity::Additive && llvm::all_of(op->getOperands(), [&](Value x) {
             return !isFloat(x) || isLinearOrZero(x);
           });
  };
  for (Operation *op : flow.ownBackward()) {
    if (auto handover = dyn_cast<graph::BackpropagateOp>(op)) {
      if (!isLinearOrZero(handover.getGradient()))
        return op;
    } else if (isa<graph::CotangentOp>(op) || keepsLinear(op)) {
      linear.insert_range(op->getResults());
    }
  }
  return nullptr;
}

} // namespace berth::optimizer
