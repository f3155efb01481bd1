// Makes the launches that move tensors between spaces.

#pragma once

#include "passes/Target.h"
#include "passes/kernels/KernelTable.h"

namespace berth::schedule {

inline plan::Space spaceOf(Offload offload) {
  return offload == Offload::Host ? plan::Space::host : plan::Space::file;
}

/// A fetch or a store of one tensor, or the wait for a tensor and its copy.
inline plan::LaunchOp launchTransfer(mlir::OpBuilder &b, kernels::KernelTable &kernels,
                                     plan::Motion motion, plan::Space space,
                                     mlir::ValueRange tensors, bool isLocal = false) {
  mlir::TypeRange types = tensors.getTypes();
  mlir::Location loc = tensors.back().getLoc();
  mlir::OpBuilder detached(b.getContext());
  auto kernel = plan::TransferOp::create(
      detached, loc, plan::stringifyMotion(motion), motion, space,
      b.getFunctionType(types, motion == plan::Motion::wait ? mlir::TypeRange() : types), isLocal);
  return kernels.launch(b, loc, kernel.getOperation(), tensors);
}

} // namespace berth::schedule
