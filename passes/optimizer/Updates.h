// What the passes around the optimizer share: the names of their tensors, and a few formulas.

#pragma once

#include "dialects/graph/Formulas.h"
#include "passes/State.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth::optimizer {

inline constexpr Purpose skipped = {plan::Role::output, "skipped"};
inline constexpr Purpose callWeight = {plan::Role::hyperparameter, "call_weight"};
/// Marks the result that weigh-calls adds, and accumulate-gradients takes away again.
inline constexpr llvm::StringLiteral weightAttribute = "plan.weight";
/// On that result: the weight scales the finished gradients, and not the loss's cotangent.
inline constexpr llvm::StringLiteral weighsLastAttribute = "plan.weighs_last";

/// Null for the gradient of an argument.
inline mlir::FlatSymbolRefAttr parameterOf(graph::GradientOp op) {
  return llvm::dyn_cast<mlir::FlatSymbolRefAttr>(op.getOf());
}

/// Sums of narrow floats are kept in f32.
inline TensorType summedType(TensorType type) {
  return type.getElementType().getIntOrFloatBitWidth() < 32
             ? type.clone(mlir::Float32Type::get(type.getContext()))
             : type;
}

/// A scalar of f32, as GradScaler's is. Only the first read in a model needs `initial`.
inline graph::Expr readLossScale(graph::ExprBuilder &b, AddedState &added, double initial = 1) {
  return added.read(b, {plan::Role::optimizer, "loss_scale"}, TensorType::get({}, b.getF32Type()),
                    initial);
}

inline graph::Expr isNonfinite(graph::Expr x) { return x - x != 0; }

} // namespace berth::optimizer
