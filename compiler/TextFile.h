// Reads a text file as editors and spreadsheets save it.

#pragma once

#include "llvm/Support/Error.h"

namespace berth {

inline constexpr int64_t mostTextBytes = int64_t{256} << 20;

/// Gives UTF-8 without a byte order mark. An error says only the cause, and does not name the file.
llvm::Expected<std::string> readTextFile(llvm::StringRef path);

} // namespace berth
