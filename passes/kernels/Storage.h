// Storage: which of an entry's values get memory, and in what order their axes lie there.
//
// All the others are computed an element at a time, inside each kernel that needs them.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/kernels/Layout.h"

namespace berth::kernels {

class Storage {
public:
  /// Decides what is stored. Saves are dissolved: what they kept is stored.
  explicit Storage(plan::EntryOp entry);

  bool contains(mlir::Value value) const { return orders.contains(value); }
  /// Row-major until it is set.
  const AxisOrder &order(mlir::Value value) const { return orders.at(value); }
  void set(mlir::Value value, AxisOrder order) { orders[value] = std::move(order); }
  void add(mlir::Value value) { orders.try_emplace(value, rowMajor(rankOf(value))); }

private:
  void dissolveSaves(plan::EntryOp entry);

  llvm::DenseMap<mlir::Value, AxisOrder> orders;
};

/// Calls `visit` on each use of `value`, or of a view of it, by an op that is not a view.
void forEachUseThroughViews(mlir::Value value, llvm::function_ref<void(mlir::OpOperand &)> visit);

/// Whether an op ends a stretch of work that may fuse.
bool separatesKernels(mlir::Operation *op);

} // namespace berth::kernels
