// Adds the state that passes need to a model: random, optimizer and gradient buffers.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth {

class AddedState {
public:
  explicit AddedState(mlir::ModuleOp model);

  /// Reads the buffer `name`, which is declared on first use with every element `initial`.
  graph::Expr read(graph::ExprBuilder &b, const llvm::Twine &name, mlir::RankedTensorType type,
                   double initial, llvm::StringRef role);
  /// Writes the buffer that `read` came from.
  static void write(graph::Expr read, mlir::Value value);

  /// Whether every name was free. If not, errors have been reported.
  mlir::LogicalResult status() const { return mlir::success(!clashed); }

  mlir::SymbolTable symbols;

private:
  /// The model's own state, by each of its names, until a clash with that name is reported.
  llvm::StringMap<mlir::Operation *> owners;
  bool clashed = false;
};

} // namespace berth
