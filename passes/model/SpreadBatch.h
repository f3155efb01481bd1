// Gives an entry whose batch is a number another batch.

#pragma once

#include "dialects/Tensors.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace berth::model {

/// Its first axis is the batch. Null if no input has an axis.
mlir::Value firstBatchedInput(mlir::func::FuncOp entry);

/// Changes only sizes: a constant that stands for the batch keeps its value. Returns the place of a
/// tensor that cannot change, if it meets one. Ops may be left unfit for their operands.
std::optional<mlir::Location> spreadBatch(mlir::func::FuncOp entry, Size wanted);

/// The place of the first such op.
std::optional<mlir::Location> findMisfit(mlir::ModuleOp model);

} // namespace berth::model
