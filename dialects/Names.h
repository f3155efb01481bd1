// The dotted names of parameters, buffers and modules.

#pragma once

#include "mlir/IR/Operation.h"

namespace berth {

/// A symbol's name, and then its aliases: a tied weight answers to each.
llvm::SmallVector<llvm::StringRef> namesOf(mlir::Operation *symbol);

/// Whether `pattern` is a run of the name's dotted parts, where `*` stands for any text. So "h.1"
/// matches "net.h.1.mlp", but not "net.h.10.mlp".
bool matchesName(llvm::StringRef pattern, llvm::StringRef name);

bool matchesSymbol(llvm::StringRef pattern, mlir::Operation *symbol);

} // namespace berth
