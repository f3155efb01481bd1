// Prints a fused kernel as a function of type runtime::Kernel.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::emit {

void emitCpuFused(plan::FusedOp kernel, llvm::StringRef name, llvm::raw_ostream &out);
void emitCudaFused(plan::FusedOp kernel, llvm::StringRef name, llvm::raw_ostream &out);

} // namespace berth::emit
