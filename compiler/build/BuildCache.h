// BuildCache: plans, and files that compilers made, found again by a hash of all that went into
// them.
//
// Any number of threads and processes may share it. A file is used only if it still has the
// checksum that was recorded beside it, so a damaged or half-written one is simply made again.

#pragma once

#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <string>

namespace berth::build {

/// Names a file by the texts that determine it.
std::string hashTexts(llvm::ArrayRef<std::string> texts);

class BuildCache {
public:
  /// Creates the folder that the environment names, if need be.
  static llvm::Expected<BuildCache> open();

  /// LLVM prunes only files with this prefix.
  std::string pathOf(llvm::StringRef name) const { return (folder + "/llvmcache-" + name).str(); }

  /// Ensures that `pathOf(name)` is whole. If it is not, one caller runs `make` with a path to
  /// write, while the others wait.
  llvm::Error ensure(llvm::StringRef name,
                     llvm::function_ref<llvm::Error(llvm::StringRef path)> make) const;

  /// Removes what has not been used for a month.
  void prune() const;

private:
  explicit BuildCache(std::string folder) : folder(std::move(folder)) {}

  std::string folder; ///< Absolute.
};

} // namespace berth::build
