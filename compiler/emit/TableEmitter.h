// Prints a plan's bindings and entries as the tables of runtime/abi/Program.h.

#pragma once

#include "compiler/emit/Project.h"

#include "mlir/IR/BuiltinOps.h"

namespace berth::emit {

/// Defines `NAME_program()`, over kernels in the namespace `NAME_kernels`.
void emitTables(mlir::ModuleOp module, const report::MemoryReport &report,
                const ProjectOptions &options, llvm::raw_ostream &out);

bool mayUseCudnn(mlir::ModuleOp module, TargetKind target);

/// The namespace of a target's runtime: "berth::cpu".
llvm::StringRef runtimeNamespace(TargetKind target);

} // namespace berth::emit
