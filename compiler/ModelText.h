// Parses a model's text, within limits that keep the parser's time, memory and stack bounded.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace berth {

/// Null after a diagnostic. The result is verified.
mlir::OwningOpRef<mlir::ModuleOp> parseModel(llvm::SourceMgr &sources, mlir::MLIRContext &context);

} // namespace berth
