// Stages: cuts a fused kernel where one of its results is computed from another.
//
// A kernel that adds a residual and normalizes the sum makes both. To redo it whole takes the two
// terms; its second stage makes the normalized tensor from the sum alone.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::schedule {

struct Stage {
  /// In no module.
  mlir::OwningOpRef<plan::FusedOp> kernel;
  /// Positions among the whole kernel's operands, and then its results.
  llvm::SmallVector<unsigned> inputs;
  llvm::SmallVector<unsigned> results;

  /// The values that it reads and makes, of those of a launch of the whole.
  llvm::SmallVector<mlir::Value> inputsIn(plan::LaunchOp whole) const;
  llvm::SmallVector<mlir::Value> resultsIn(plan::LaunchOp whole) const;
};

/// In an order in which they can run; none if there would be only one.
llvm::SmallVector<Stage, 0> stagesOf(plan::KernelOpInterface kernel);

} // namespace berth::schedule
