// TransferCalls: the launches of transfers, as calls of the kernels of runtime/abi/Transfers.h.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::emit {

class TransferCalls {
public:
  explicit TransferCalls(mlir::ModuleOp module);

  /// The most transfers that are under way at once.
  size_t slotCount() const { return slots; }

  llvm::StringRef kernelOf(plan::LaunchOp launch) const;
  /// As rows of `Address`. `addressOf` gives that of a tensor on the device.
  llvm::SmallVector<std::string>
  argumentsOf(plan::LaunchOp launch, llvm::function_ref<std::string(mlir::Value)> addressOf,
              const llvm::DenseMap<mlir::StringAttr, size_t> &bindingNumbers) const;

private:
  mlir::SymbolTable symbols;
  /// By the copy that a transfer makes.
  llvm::DenseMap<mlir::Value, size_t> slotOf;
  size_t slots = 0;
};

} // namespace berth::emit
