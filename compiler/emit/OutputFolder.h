// Puts a project's files on disk.

#pragma once

#include "compiler/emit/Project.h"

#include "llvm/Support/Error.h"

namespace berth::emit {

/// Creates folders as they are needed. A failure may leave some of the files behind.
llvm::Error writeFiles(llvm::StringRef folder, llvm::ArrayRef<SourceFile> files);

/// Writes the folder that `berth compile` promises. All files are written aside before any is put
/// in place, and those whose text is unchanged keep their times, so that they are not rebuilt.
llvm::Error writeProject(llvm::StringRef folder, const Project &project);

} // namespace berth::emit
