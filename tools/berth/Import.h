// `berth import` needs PyTorch, so the Python package reads its options and does its work.

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

namespace berth::driver {

/// If `words` ask for that command or its help, becomes Python, and returns only a failure to.
llvm::Error handOverImport(llvm::ArrayRef<const char *> words);

} // namespace berth::driver
