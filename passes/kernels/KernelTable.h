// KernelTable: adds kernels to a module, each distinct one once.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/ADT/StringMap.h"

namespace berth::kernels {

class KernelTable {
public:
  explicit KernelTable(mlir::ModuleOp module);

  /// Launches `kernel`, or an equal one. Its name is only a stem, which gets a number.
  plan::LaunchOp launch(mlir::OpBuilder &b, mlir::Location loc,
                        mlir::OwningOpRef<mlir::Operation *> kernel, mlir::ValueRange inputs);

  /// Adds a kernel of another module, unless an equal one is here. Returns its name in this one.
  mlir::StringAttr addCopy(plan::KernelOpInterface kernel);

  plan::KernelOpInterface kernelOf(plan::LaunchOp launch) const {
    return symbols.lookup<plan::KernelOpInterface>(launch.getKernelAttr().getAttr());
  }

  mlir::SymbolTable symbols;

private:
  mlir::StringAttr add(mlir::OwningOpRef<mlir::Operation *> kernel);

  mlir::Block::iterator firstEntry;
  llvm::StringMap<mlir::StringAttr> namesByText;
  int64_t count;
};

} // namespace berth::kernels
