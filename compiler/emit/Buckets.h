// Where in a training entry each bucket of gradients can go to the other ranks.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::emit {

/// Where an operand of a launch lies; null for a place in the arena.
mlir::StringAttr bindingOf(mlir::Value operand);

/// For each bucket, how many launches must have run. Ranks start buckets in one order, so the
/// counts never fall. Empty unless the entry trains, in a plan that is data-parallel.
llvm::SmallVector<size_t> findBucketsReady(plan::EntryOp entry, const mlir::SymbolTable &symbols);

} // namespace berth::emit
