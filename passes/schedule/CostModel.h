// CostModel: estimates how long kernels take, so that plans can be ranked without running them.

#pragma once

#include "passes/Options.h"

#include "mlir/IR/SymbolTable.h"

namespace berth::schedule {

/// For a kernel, a launch, a loop or a whole entry. Other ops take no time.
double estimateSeconds(mlir::Operation *op, Target target, mlir::SymbolTableCollection &symbols);

/// The bytes that a kernel reads and writes, if it touches each only once.
int64_t bytesMovedBy(mlir::Operation *kernel);

} // namespace berth::schedule
