// Reads and parses a model, within limits that keep the parser's time, memory and stack bounded.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/SourceMgr.h"

namespace berth::source {

struct ModelText {
  std::string path;
  std::string text;
};

/// From text or from MLIR's bytecode. Any other format is named in the error.
llvm::Expected<ModelText> readModel(llvm::StringRef path);

/// Starts a message about a fault of the whole file, which has no line.
llvm::raw_ostream &fileError(llvm::StringRef path);

/// Null after a diagnostic. The result is verified.
mlir::OwningOpRef<mlir::ModuleOp> parseModel(llvm::SourceMgr &sources, mlir::MLIRContext &context);

} // namespace berth::source
