// Gives the memory that the arena leaves to state that was sent away, and to transfers in flight.

#pragma once

#include "compiler/pipeline/Search.h"

namespace berth::pipeline {

/// Packs each entry again. `taken` is their footprint with all of the state away. It and the state
/// that comes back stay within `limit`, if it did.
mlir::LogicalResult settleState(llvm::MutableArrayRef<Scheduled> entries, const Target &target,
                                const Footprint &taken, int64_t limit);

} // namespace berth::pipeline
