// Adds the state that passes need to a model: random, optimizer and gradient buffers.

#pragma once

#include "dialects/graph/GraphOps.h"
#include "dialects/plan/PlanOps.h"

namespace berth {

/// On a result that a pass has added: the name of the argument whose gradient it is.
inline constexpr llvm::StringLiteral gradientOfAttribute = "plan.gradient_of";

/// What added state is for, from which its name follows: OWNER.SLOT, optimizer.GROUP.SLOT, or else
/// SCOPE.SLOT.
struct Purpose {
  plan::Role role;
  llvm::StringRef slot;
  llvm::StringRef owner = {};
  std::optional<int64_t> group = {};
  llvm::StringRef scope = "optimizer";

  std::string name() const;
};

/// A seed, and a count of calls.
inline constexpr Purpose randomState = {
    .role = plan::Role::buffer, .slot = "state", .scope = "random"};

class AddedState {
public:
  explicit AddedState(mlir::ModuleOp model);

  /// Reads a buffer, which is declared on first use with every element `initial`.
  graph::Expr read(graph::ExprBuilder &b, const Purpose &purpose, TensorType type,
                   double initial = 0);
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
