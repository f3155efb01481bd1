// The line between an entry's forward and backward, and what may cross it.

#pragma once

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth::autodiff {

/// Says which forward values backward can have without anything being kept for it.
class StableValues {
public:
  explicit StableValues(mlir::func::FuncOp entry);

  /// Constants, and state that cannot change before backward runs.
  bool contains(mlir::Value value) const;

private:
  llvm::DenseSet<mlir::Attribute> changedByForward;
};

} // namespace berth::autodiff
