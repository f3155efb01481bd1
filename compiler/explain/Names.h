// Suggests and summarizes the dotted names of parameters and modules.

#pragma once

#include "dialects/Names.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/StringRef.h"

#include <string>

namespace berth {

/// "; did you mean 'lora_A'?" for a pattern that nearly matches one of `names`; or else an example.
std::string suggestName(llvm::StringRef pattern, llvm::ArrayRef<std::string> names);

/// "h.*.mlp" for "h.3.mlp": what the layers of a model have in common.
std::string withoutNumbers(llvm::StringRef name);

/// "h.*.mlp.0" for "h.3.mlp.0" and "h.4.mlp.0", which must be the same without their numbers.
std::string commonName(llvm::StringRef first, llvm::StringRef second);

} // namespace berth
