// `--set`: the first values of a planned model's hyperparameters.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace berth {

/// `settings` is like "beta2=0.95,1.weight_decay=0". A name without a group is set in every group.
llvm::Error setHyperparameters(mlir::ModuleOp plan, llvm::StringRef settings);

} // namespace berth
