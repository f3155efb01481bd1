// Errors that end a command, as llvm::Error.

#pragma once

#include "runtime/abi/Status.h"

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

namespace berth {

template <typename... Values>
llvm::Error makeError(const char *format, Values &&...values) {
  return llvm::createStringError(llvm::formatv(format, std::forward<Values>(values)...).str());
}

/// For a failure that diagnostics have already explained. Its message is empty.
inline llvm::Error diagnosed() { return llvm::createStringError(""); }

inline llvm::Error toError(const runtime::Status &status) {
  return status.ok() ? llvm::Error::success() : llvm::createStringError(status.message());
}

} // namespace berth

/// Returns the llvm::Error from the calling function, if it is one.
#define BERTH_CHECK(...)                                                                           \
  do {                                                                                             \
    if (::llvm::Error checked = (__VA_ARGS__))                                                     \
      return checked;                                                                              \
  } while (false)
