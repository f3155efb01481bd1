// Stage: what a pass needs of the IR that it is given.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/Pass.h"

namespace berth {

/// Stage.cpp says what each means. A stage is read from the ops, so any can be written by hand.
enum class Stage : uint8_t {
  Any,
  Graph,
  Unbound,
  Model,
  Differentiated,
  Updated,
  Bound,
  Expanded,
  Kernels,
  Unrolled,
  Buffers
};

/// Reports the first op that does not belong to the stage.
mlir::LogicalResult requireStage(mlir::ModuleOp module, Stage stage, llvm::StringRef pass);

template <Stage Needed>
class StagedPass : public mlir::OperationPass<mlir::ModuleOp> {
protected:
  using OperationPass::OperationPass;

  virtual void transform() = 0;

  void runOnOperation() final {
    if (mlir::failed(requireStage(getOperation(), Needed, getArgument())))
      return signalPassFailure();
    transform();
  }
};

} // namespace berth
