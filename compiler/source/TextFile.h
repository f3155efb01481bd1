// Reads a file of UTF-8, with or without a byte order mark. An error says only the cause, and does
// not name the file.

#pragma once

#include "llvm/Support/Error.h"
#include "llvm/Support/FileSystem.h"

namespace berth::source {

inline constexpr int64_t maxTextBytes = int64_t{256} << 20;
/// In place of a path.
inline constexpr llvm::StringLiteral standardInput = "-";

llvm::Expected<std::string> readToEnd(llvm::sys::fs::file_t file);
llvm::Expected<std::string> readBytes(llvm::StringRef path);
/// Drops the mark.
llvm::Expected<std::string> asText(std::string bytes);
llvm::Expected<std::string> readTextFile(llvm::StringRef path);

} // namespace berth::source
