// Reads a file of UTF-8, with or without a byte order mark.

#pragma once

#include "llvm/Support/Error.h"

namespace berth::source {

inline constexpr int64_t maxTextBytes = int64_t{256} << 20;

/// Drops the mark. An error says only the cause, and does not name the file.
llvm::Expected<std::string> readTextFile(llvm::StringRef path);

} // namespace berth::source
