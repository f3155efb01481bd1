// Small rewrites and queries that several passes share.

#pragma once

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/PatternMatch.h"

namespace berth {

/// Functions, or once they are bound, each plan.entry.
llvm::SmallVector<mlir::Operation *> entriesOf(mlir::ModuleOp module);

/// All such ops inside `root`, in order, for a walk that changes them.
template <typename Op>
llvm::SmallVector<Op> collect(mlir::Operation *root) {
  llvm::SmallVector<Op> found;
  root->walk([&](Op op) { found.push_back(op); });
  return found;
}

/// Erases every op whose results nothing needs.
void eraseDeadOps(mlir::Operation *entry);

void mergeEqualValues(mlir::Operation *root);

/// Applies patterns and folds until nothing changes. Ops keep their order.
void applyPatterns(mlir::Operation *root, mlir::RewritePatternSet patterns);

/// Replaces composite ops by their definitions: all, or only those that have no derivative.
void addExpansionPattern(mlir::RewritePatternSet &patterns, bool all);

/// The tensor that a chain of views looks at.
mlir::Value viewed(mlir::Value value);
/// The tensor that a chain of reshapes looks at.
mlir::Value reshaped(mlir::Value value);

} // namespace berth
