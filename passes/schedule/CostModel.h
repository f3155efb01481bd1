// CostModel: estimates how long kernels take, so that plans can be ranked without running them.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"

#include "mlir/IR/SymbolTable.h"

namespace berth::schedule {

/// For a kernel, a launch, a loop or a whole entry. Other ops take no time, and transfers count
/// only once they have their waits.
double estimateSeconds(mlir::Operation *op, Target target, mlir::SymbolTableCollection &symbols);

/// How long a transfer takes from its start, if the link is free.
double linkSeconds(int64_t bytes, plan::Space space, const Target &target);
double linkSeconds(plan::TransferOp transfer, const Target &target);

/// How long some arithmetic and some transfers take together, if they are free to overlap.
double overlappedSeconds(double computing, double moving, const Target &target);

/// Of the factors, by their type alone.
Precision precisionOf(plan::RoutineOp kernel);

/// The bytes that a kernel reads and writes, if it touches each only once.
int64_t bytesMovedBy(mlir::Operation *kernel);

} // namespace berth::schedule
