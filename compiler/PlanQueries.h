// What the report and the emitters both read from a planned module.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <numeric>

namespace berth {

inline llvm::StringRef entryKind(mlir::func::FuncOp entry) {
  return entry->getAttrOfType<mlir::StringAttr>(plan::kindAttribute).getValue();
}

/// Null unless the plan accumulates.
inline mlir::func::FuncOp updateEntry(mlir::ModuleOp module) {
  for (auto entry : module.getOps<mlir::func::FuncOp>())
    if (entryKind(entry) == "update")
      return entry;
  return {};
}

/// For each bucket, an array of the names of its bindings.
inline llvm::ArrayRef<mlir::Attribute> bucketsOf(mlir::func::FuncOp update) {
  return update->getAttrOfType<mlir::ArrayAttr>(plan::bucketsAttribute).getValue();
}

inline int64_t arenaBytes(mlir::func::FuncOp entry) {
  return entry->getAttrOfType<mlir::IntegerAttr>(plan::arenaBytesAttribute).getInt();
}

/// The bytes of the arena that are in use during each launch, and after the last.
inline std::vector<int64_t> liveBytes(mlir::func::FuncOp entry) {
  std::vector<int64_t> live(llvm::range_size(entry.getOps<plan::LaunchOp>()) + 1);
  for (auto alloc : entry.getOps<plan::AllocOp>()) {
    live[alloc.getLiveAttr()[0]] += alloc.getBytes();
    live[alloc.getLiveAttr()[1]] -= alloc.getBytes();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

/// The bindings that `attribute`, which is "plan.inputs" or "plan.outputs", lists.
inline llvm::SmallVector<mlir::StringAttr> entryBindings(mlir::func::FuncOp entry,
                                                         llvm::StringRef attribute) {
  llvm::SmallVector<mlir::StringAttr> names;
  if (auto list = entry->getAttrOfType<mlir::ArrayAttr>(attribute))
    for (auto symbol : list.getAsRange<mlir::FlatSymbolRefAttr>())
      names.push_back(symbol.getAttr());
  return names;
}

} // namespace berth
