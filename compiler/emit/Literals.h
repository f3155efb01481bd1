// Spells values as C++, so that nothing in a model can become code.

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace berth::emit {

/// In quotes, in ASCII and on one line, whatever the bytes. It is safe in a `//` comment too.
std::string stringLiteral(llvm::StringRef bytes);

/// The shortest text that reads back as exactly this value.
std::string doubleLiteral(double value);

std::string integerLiteral(int64_t value);

/// "{8, 4}"
std::string integerList(llvm::ArrayRef<int64_t> values);

} // namespace berth::emit
