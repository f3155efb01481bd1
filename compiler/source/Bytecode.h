// Turns MLIR's bytecode into text, which then meets the same limits and checks as any other.

#pragma once

#include "llvm/Support/Error.h"

namespace berth::source {

inline bool isBytecode(llvm::StringRef bytes) { return bytes.starts_with("ML\xefR"); }

/// Ops keep their locations. An error says only the cause.
llvm::Expected<std::string> textOfBytecode(llvm::StringRef bytes);

} // namespace berth::source
