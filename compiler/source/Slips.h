// Says how to mend what people commonly write by hand, where MLIR's own error says only what the
// parser expected. It looks at a text only once that has failed, so it can refuse nothing.

#pragma once

#include "llvm/ADT/StringRef.h"

#include <string>

namespace berth::source {

/// For the parser's `error` at `place` in `text`. Empty if there is nothing to add.
std::string mendSlip(llvm::StringRef text, const char *place, llvm::StringRef error);

/// For the name of an op that a model cannot have, such as graph.conv2d or arith.addf.
std::string mendOpName(llvm::StringRef name);

} // namespace berth::source
