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

/// Keeps control characters in a model's names from reaching the terminal.
std::string printable(std::string text);

/// "; did you mean 'lora_A'?" for a pattern that nearly matches one of `names`; or else an example.
std::string suggestName(llvm::StringRef pattern, llvm::ArrayRef<std::string> names);

/// "h.*.mlp" for "h.3.mlp": what the layers of a model have in common.
std::string withoutNumbers(llvm::StringRef name);

/// "h.*.mlp.0" for "h.3.mlp.0" and "h.4.mlp.0", which must be the same without their numbers.
std::string commonName(llvm::StringRef first, llvm::StringRef second);

} // namespace berth
