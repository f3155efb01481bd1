// Changes which parameters of a model train.

#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/Error.h"

namespace berth {

/// Patterns for `matchesName`.
struct TrainingChoice {
  /// If there are any, only the parameters that they match train.
  std::vector<std::string> train;
  /// These do not, whatever else is said.
  std::vector<std::string> freeze;

  bool empty() const { return train.empty() && freeze.empty(); }
};

/// It is an error if a pattern matches nothing, or if nothing is left to train.
llvm::Error chooseTraining(mlir::ModuleOp model, const TrainingChoice &choice);

} // namespace berth
