// Rewrites a cluster as loops over its pieces.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/stream/Cluster.h"

namespace berth::stream {

struct LoopShape {
  /// Of the cluster's parts, how many make a piece. What is left over gets a loop of its own.
  /// If their count varies, one loop has pieces for the most, and its last may be short or empty.
  int64_t partsPerPiece = 1;
  /// Whether the loop is the step itself, so that the boundary belongs in its body.
  bool holdsBoundary = false;
  /// Whether a piece takes more parts in a call whose other sizes leave room for them.
  bool stretches = false;
};

/// Replaces the cluster's members. `loc` names the loops in reports.
llvm::SmallVector<plan::LoopOp, 2> buildLoops(const Cluster &cluster, LoopShape shape,
                                              mlir::Location loc, mlir::Operation *boundary);

} // namespace berth::stream
