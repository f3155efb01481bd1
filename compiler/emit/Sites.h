// Sites: what the profiler says about each launch, as rows of the runtime's table of `Site`.

#pragma once

#include "dialects/Origin.h"
#include "dialects/plan/PlanOps.h"

#include "llvm/ADT/StringMap.h"

namespace berth::emit {

/// The pieces of a loop differ only in their addresses, and share a row.
class Sites {
public:
  Sites(mlir::SymbolTable &symbols, bool hidesFolders)
      : symbols(symbols), hidesFolders(hidesFolders) {}

  /// The row of each launch of the entry, in order.
  llvm::SmallVector<size_t> add(plan::EntryOp entry);
  llvm::ArrayRef<std::string> rows() const { return table; }
  /// As the generated source is to give it.
  Origin originOf(plan::LaunchOp launch) const;

private:
  size_t numberOf(plan::LaunchOp launch, bool afterBoundary);

  mlir::SymbolTable &symbols;
  bool hidesFolders;
  llvm::DenseMap<mlir::Attribute, std::string> kernelTexts;
  llvm::StringMap<size_t> numbers;
  llvm::SmallVector<std::string> table;
};

} // namespace berth::emit
