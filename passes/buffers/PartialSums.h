// PartialSums: lets an accumulator be added to in its own memory, however many launches that takes.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth {

/// Whether the launch that makes a result is done with an input wherever it writes.
using MayReplace = llvm::function_ref<bool(mlir::OpResult result, mlir::Value input)>;

/// The values between what an accumulator held, given by its `reads`, and what `write` leaves in
/// it, if each can replace the one before. Loops' carried values are among them. Empty for any
/// other binding, or if the first sum comes before `lastCheck`, which may be null.
llvm::SmallVector<mlir::Value> findPartialSums(plan::WriteOp write, plan::Role role,
                                               llvm::ArrayRef<mlir::Value> reads,
                                               mlir::Operation *lastCheck, MayReplace mayReplace);

} // namespace berth
