// Workspace: the scratch memory that each target's routines get from the arena.

#pragma once

#include "dialects/graph/GraphOps.h"
#include "passes/Options.h"

namespace berth::kernels {

/// What a routine is given, and how it then runs; plan.routine says what the numbers mean.
struct Provision {
  int64_t workspaceBytes = 0;
  int64_t nodes = 1;
  double slowdown = 1;
  /// To follow the op's own.
  llvm::SmallVector<mlir::NamedAttribute> settings = {};
};

/// Routines fit their blocks to the workspace that they get, so more is only faster.
Provision provisionFor(const graph::Work &work, const Target &target);
Provision provisionOnGpu(const graph::Work &work, const Target &target);

/// The next smaller room that the search tries and that would change the module's kernels.
std::optional<int64_t> tighterRoom(mlir::ModuleOp module, const Target &target);

} // namespace berth::kernels
