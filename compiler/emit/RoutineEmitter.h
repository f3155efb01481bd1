// Prints a kernel that calls a routine of the runtime, by the convention of runtime/abi/Routines.h.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::emit {

/// `space` is the target's namespace: "berth::cpu". `View` and `Workspace` must be in scope.
void emitRoutine(plan::RoutineOp routine, llvm::StringRef name, llvm::StringRef space,
                 llvm::raw_ostream &out);

} // namespace berth::emit
