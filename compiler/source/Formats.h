// Tells what a file is from its contents, so that an error can name it and say what to do.

#pragma once

#include "llvm/ADT/StringRef.h"

#include <optional>

namespace berth::source {

/// The files in a folder that berth.export or `berth import` has written.
inline constexpr llvm::StringLiteral exportedModel = "model.mlir";
inline constexpr llvm::StringLiteral exportedWeights = "weights.safetensors";
inline constexpr llvm::StringLiteral exportedInputs = "inputs.safetensors";

struct Format {
  enum Kind : uint8_t {
    Mlir,       ///< That may be a model.
    Importable, ///< By `berth import`.
    Safetensors,
    Wrapped, ///< What it holds, or stands for, may be of any format.
    Other,
  };
  Kind kind;
  /// "a GGUF file"
  llvm::StringRef what;
  /// How to come by a model that Berth reads.
  llvm::StringRef advice;
};

/// `head` and `tail` are the ends of the file, and may overlap.
std::optional<Format> identify(llvm::StringRef path, llvm::StringRef head, llvm::StringRef tail);

/// For a regular file or a folder. It leaves any other unread, since a pipe can be read only once.
std::optional<Format> identifyFile(llvm::StringRef path);

} // namespace berth::source
