// Numbers of bytes, as people write and read them.

#pragma once

#include "llvm/ADT/StringRef.h"

#include <cstdint>
#include <optional>
#include <string>

namespace berth {

/// Reads "1073741824", "512MiB" or "1.5 GB", exactly, and rounds down to whole bytes. Units are B,
/// KB to TB (powers of 1000) and KiB to TiB (powers of 1024), in any case.
std::optional<int64_t> parseSize(llvm::StringRef text);

/// "512 B", "1.5 MiB". Rounds up, so that a printed size is enough as a budget.
std::string formatSize(int64_t bytes);

inline double fractionOf(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

} // namespace berth
