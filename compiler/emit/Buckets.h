// Where in a training entry each bucket of gradients can go to the other ranks.

#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth {

/// For each bucket, how many launches must have run. Ranks start buckets in one order, so the
/// counts never fall. Empty unless the entry trains, in a plan that is data-parallel.
llvm::SmallVector<size_t> findBucketsReady(mlir::func::FuncOp entry,
                                           const mlir::SymbolTable &symbols);

} // namespace berth
