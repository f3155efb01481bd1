// Origin: where in the user's model an op came from.

#pragma once

#include "mlir/IR/Location.h"
#include "mlir/IR/Value.h"

#include <string>

namespace berth {

/// Either part is empty when the location does not give it.
struct Origin {
  std::string module; ///< "h.0.attn"
  std::string source; ///< "model.py:41:1"
};

Origin describe(mlir::Location location);

/// For an op whose results come from different places, such as a fused kernel. It is described as
/// `main` is.
mlir::Location withResults(mlir::Location main, llvm::ArrayRef<mlir::Location> results);

/// What `withResults` gave for this result, or else its op's location.
mlir::Location locationOf(mlir::Value value);

} // namespace berth
