// EntryOrder: numbers the ops of an entry for the schedulers, and puts them in a new order.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::schedule {

/// Whether an op is a loop that is scheduled inside: one that spans forward and backward.
bool isOpenLoop(mlir::Operation *op);

/// The ops of a block but for its reads and writes. An open loop is followed by those of its body.
llvm::SmallVector<mlir::Operation *> scheduledOps(mlir::Block &block);

/// Visits the operands of an op, and the values that its body takes from outside.
void forEachInput(mlir::Operation *op, llvm::function_ref<void(mlir::OpOperand &)> visit);

/// A position in `scheduledOps`, and either that op, one of the stages of its kernel, or a transfer
/// of one of its results.
struct Task {
  static constexpr int whole = -1;
  int position;
  int stage = whole;

  struct Spill {
    unsigned result;
    plan::Motion motion;
    plan::Space space;
  };
  std::optional<Spill> spill = {};
};

/// A task that recurs, and any stage, is a new op that is marked as redone. Each op then reads the
/// latest copy of its inputs. Reads go first, and writes last.
void arrange(plan::EntryOp entry, llvm::ArrayRef<Task> tasks, llvm::ArrayRef<int> order);

} // namespace berth::schedule
