// What the passes around the optimizer share: the names of their tensors, and a few formulas.

#pragma once

#include "dialects/graph/Formulas.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth::updates {

inline constexpr llvm::StringLiteral skippedName = "optimizer.skipped";
inline constexpr llvm::StringLiteral randomStateName = "random.state";
inline constexpr llvm::StringLiteral callWeightName = "optimizer.call_weight";
/// On the module: the rule's name, which checkpoints record.
inline constexpr llvm::StringLiteral optimizerAttribute = "plan.optimizer";
/// Marks the result that weigh-calls adds, and accumulate-gradients takes away again.
inline constexpr llvm::StringLiteral weightAttribute = "plan.weight";
/// On that result: the weight scales the finished gradients, and not the loss's cotangent.
inline constexpr llvm::StringLiteral weighsLastAttribute = "plan.weighs_last";

/// Null for the gradient of an argument.
inline mlir::FlatSymbolRefAttr parameterOf(graph::GradientOp op) {
  return llvm::dyn_cast<mlir::FlatSymbolRefAttr>(op.getOf());
}

/// Sums of narrow floats are kept in f32.
inline mlir::RankedTensorType summedType(mlir::RankedTensorType type) {
  return type.getElementTypeBitWidth() < 32 ? type.clone(mlir::Float32Type::get(type.getContext()))
                                            : type;
}

inline graph::Expr isNonfinite(graph::Expr x) { return x - x != 0; }

} // namespace berth::updates
