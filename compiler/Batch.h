// Gives a model, whose shapes are static, another batch size.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace berth {

/// The first axis of the main entry's first input.
llvm::Expected<int64_t> batchOf(mlir::ModuleOp model);

/// Changes each input whose first axis is that long, and every axis that goes with those. The
/// result has the right sizes, but only to plan with: a constant that stands for the batch size
/// keeps its value.
llvm::Error resizeBatch(mlir::ModuleOp model, int64_t batch);

} // namespace berth
