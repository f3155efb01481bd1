// Builds a project with this machine's compilers, as a shared library in the build cache.

#pragma once

#include "compiler/emit/Project.h"

#include "llvm/Support/Error.h"

namespace berth::build {

/// Returns the library's path. It exports the C API and `NAME_program`, and nothing else.
llvm::Expected<std::string> buildLibrary(const emit::Project &project);

} // namespace berth::build
