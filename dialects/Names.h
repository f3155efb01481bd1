// The dotted names of parameters, buffers and modules.

#pragma once

#include "dialects/Patterns.h"

#include "mlir/IR/Operation.h"

namespace berth {

/// A symbol's name, and then its aliases: a tied weight answers to each.
llvm::SmallVector<llvm::StringRef> namesOf(mlir::Operation *symbol);

bool matchesSymbol(llvm::StringRef pattern, mlir::Operation *symbol);

/// Keeps control characters in a model's names from reaching the terminal.
std::string printable(std::string text);

/// The nearest of `known` that is a few slips of the hand from `word`, or else one that it starts.
std::optional<llvm::StringRef> nearestWord(llvm::StringRef word, llvm::ArrayRef<std::string> known);

/// "; did you mean 'lora_A'?" for a pattern that nearly matches one of `names`; or else an example.
std::string suggestName(llvm::StringRef pattern, llvm::ArrayRef<std::string> names);

/// "h.*.mlp" for "h.3.mlp": what the layers of a model have in common.
std::string withoutNumbers(llvm::StringRef name);

/// "h.*.mlp.0" for "h.3.mlp.0" and "h.4.mlp.0", which must be the same without their numbers.
std::string commonName(llvm::StringRef first, llvm::StringRef second);

} // namespace berth
