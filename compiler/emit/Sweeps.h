// Sweeps: the passes over a row's lanes that a fused kernel needs, on any target.
//
// A reduction must finish before anything can use it, so a kernel whose reductions feed each other
// goes over its lanes several times. Values are computed again in each sweep rather than kept.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::emit {

struct Sweep {
  llvm::SmallVector<plan::ReduceOp> reductions;
  /// Only the last sweep has any, so that a result can replace an operand that the others read.
  llvm::SmallVector<plan::StoreOp> stores;

  /// What the sweep computes for each lane.
  llvm::SmallVector<mlir::Value> values() const;
};

struct KernelSweeps {
  explicit KernelSweeps(plan::FusedOp kernel);

  /// The sizes of all loops: rows, then lanes.
  Shape loops;
  unsigned rowLoops = 0;
  Size rowCount = 1;
  Size laneCount = 1;

  llvm::SmallVector<Sweep> sweeps;
  /// Made once a row, after the sweeps.
  llvm::SmallVector<plan::StoreOp> rowStores;

  /// Whether neighbouring rows, rather than lanes, are what to put side by side in a vector or a
  /// warp. Such a kernel has one sweep, without stores, or none.
  bool acrossRows = false;
};

} // namespace berth::emit
