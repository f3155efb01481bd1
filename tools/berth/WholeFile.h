// Writes a file that appears whole or not at all.

#pragma once

#include "compiler/Errors.h"
#include "runtime/files/File.h"

namespace berth::driver {

inline llvm::Error writeWholeFile(const std::string &path, llvm::StringRef text) {
  runtime::AtomicFile file;
  BERTH_CHECK(toError(file.open(path.c_str())));
  BERTH_CHECK(toError(file.append(text.data(), text.size())));
  return toError(file.commit());
}

} // namespace berth::driver
