// Compiler: a C++ or CUDA compiler of this machine.

#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace berth::build {

class Compiler {
public:
  /// The command in the environment's `variable`, or else the first of `programs` that exists.
  static llvm::Expected<Compiler> find(const char *variable,
                                       llvm::ArrayRef<llvm::StringRef> programs,
                                       llvm::StringRef remedy = "install one");

  /// Runs it, and returns its output.
  llvm::Expected<std::string> capture(llvm::ArrayRef<std::string> arguments) const;
  /// Its output is shown only if it fails. Threads may call this at once.
  llvm::Error run(llvm::ArrayRef<std::string> arguments) const {
    return capture(arguments).takeError();
  }

  const std::string &program() const { return command.front(); }
  /// The command and its version: when this is unchanged, so is what it makes.
  const std::string &identity() const { return description; }
  /// Whether the user has given it any.
  bool hasFlags() const;

private:
  std::vector<std::string> command;
  std::string description;
};

} // namespace berth::build
