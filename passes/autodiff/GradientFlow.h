// GradientFlow: the paths by which cotangents run from an entry's results towards its sources.

#pragma once

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/SetVector.h"

namespace berth::autodiff {

/// On a result: the trainable parameters and graph.wrt arguments that its cotangent reached in the
/// model as it was written, named as graph.gradient names them.
inline constexpr llvm::StringLiteral reachesAttribute = "plan.reaches";

/// The values that get a gradient, and their names for graph.gradient.
using GradientSources = llvm::MapVector<mlir::Value, mlir::Attribute>;
GradientSources findGradientSources(mlir::func::FuncOp entry, const mlir::SymbolTable &symbols,
                                    bool withFrozen);

class GradientFlow {
public:
  explicit GradientFlow(mlir::func::FuncOp entry);

  /// The values that get a cotangent straight from that of `value`.
  llvm::SmallVector<mlir::Value, 2> next(mlir::Value value) const;
  /// The operands that would, if the op that makes `value` had a derivative for them.
  llvm::SmallVector<mlir::Value, 2> lacking(mlir::Value value) const;
  /// `value`, and every value that its cotangent reaches.
  llvm::SetVector<mlir::Value> upstreamOf(mlir::Value value) const;

  /// The model's own part of backward, in order: each graph.cotangent and graph.backpropagate, and
  /// every op that depends on a cotangent.
  llvm::ArrayRef<mlir::Operation *> ownBackward() const { return own.getArrayRef(); }
  bool dependsOnCotangent(mlir::Value value) const { return own.contains(value.getDefiningOp()); }

private:
  llvm::SetVector<mlir::Operation *> own;
  /// For each intercepted value whose cotangent is read.
  llvm::DenseMap<mlir::Value, llvm::SmallVector<mlir::Value, 2>> targets;
};

} // namespace berth::autodiff
