// The two halves of the plan checker. Each reports the first fault that it finds.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::verify {

/// Checks that a kernel stays inside its tensors, and sets every element of its results.
mlir::LogicalResult checkKernel(plan::FusedOp kernel);
mlir::LogicalResult checkKernel(plan::RoutineOp kernel);

/// Checks that an entry, run on real bytes, would compute what its SSA values say.
mlir::LogicalResult replayEntry(plan::EntryOp entry, const mlir::SymbolTable &symbols,
                                int64_t alignment);

} // namespace berth::verify
