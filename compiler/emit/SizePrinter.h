// SizePrinter: spells a kernel's sizes as C++, and gives those that vary their values.
//
// Such a kernel has more arguments after its workspace: the model's table of sizes, and then its
// iteration of each loop around it, if it has a piece.

#pragma once

#include "dialects/plan/PlanOps.h"

#include <string>

namespace berth::emit {

class SizePrinter {
public:
  explicit SizePrinter(plan::KernelOpInterface kernel);

  bool varies() const { return !atoms.empty(); }

  /// In parentheses, unless it is a number or a name.
  std::string operator()(Size size) const;
  /// "{8, size0}"
  std::string list(llvm::ArrayRef<Size> sizes) const;

  /// The variables that those texts use.
  llvm::SmallVector<std::string> variables() const;
  /// Statements that define them on the host. `space` is the target's namespace.
  llvm::SmallVector<std::string> definitions(llvm::StringRef space) const;

private:
  plan::KernelOpInterface kernel;
  /// All but quotients.
  llvm::SmallVector<const Atom *> atoms;
};

/// With `variable` for each atom but a quotient.
std::string sizeExpression(Size size, llvm::function_ref<std::string(const Atom &)> variable);

/// The position of a symbol in the model's table.
size_t slotOf(const Atom &symbol, mlir::ModuleOp module);

} // namespace berth::emit
