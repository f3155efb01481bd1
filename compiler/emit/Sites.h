// Sites: what the profiler says about each launch, as rows of the runtime's table of `Site`.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "llvm/ADT/StringMap.h"

namespace berth::emit {

/// The pieces of a loop differ only in their addresses, and share a row.
class Sites {
public:
  explicit Sites(mlir::SymbolTable &symbols) : symbols(symbols) {}

  /// The row of each launch of the entry, in order.
  llvm::SmallVector<size_t> add(plan::EntryOp entry);
  llvm::ArrayRef<std::string> rows() const { return table; }

private:
  size_t numberOf(plan::LaunchOp launch, bool afterBoundary);

  mlir::SymbolTable &symbols;
  llvm::DenseMap<mlir::Attribute, std::string> kernelTexts;
  llvm::StringMap<size_t> numbers;
  llvm::SmallVector<std::string> table;
};

} // namespace berth::emit
