// Joining: how the values that a result has in several batches give its value for all their
// samples.

#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace berth::model {

struct Joining {
  enum Kind : uint8_t {
    Apart, ///< They do not.
    Rows,  ///< They follow each other along the axis `number`.
    Sum,
    Mean,  ///< Each counts for the result `number`, or if that is -1, for its samples.
    Count, ///< The compiler added it, for a mean.
  };
  Kind kind = Apart;
  int64_t number = -1;
};

/// What trace-samples found for the results that an entry had then. Empty if it passed it by.
llvm::SmallVector<Joining> joiningsOf(mlir::ModuleOp module, llvm::StringRef entry);

} // namespace berth::model
