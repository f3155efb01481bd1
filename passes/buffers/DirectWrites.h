// When a value can be computed right in the binding that it is written to. The scheduler counts
// bytes by these rules, and buffers are assigned by them.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::buffers {

/// Whether they reach some of the same bytes of a binding.
bool overlaps(plan::ReadOp read, plan::WriteOp write);

/// An entry's reads, by the writes that would spoil them.
class OldValues {
public:
  explicit OldValues(plan::EntryOp entry);
  llvm::SmallVector<mlir::Value, 1> under(plan::WriteOp write) const;

private:
  llvm::DenseMap<mlir::Attribute, llvm::SmallVector<plan::ReadOp, 1>> readsOf;
};

/// Whether the launch that makes a result is done with an input wherever it writes.
using MayReplace = llvm::function_ref<bool(mlir::OpResult result, mlir::Value input)>;

/// Not if a check could still stop the step, nor while the binding's old value, given by its
/// `reads`, is needed. `lastCheck` may be null.
bool canWriteDirectly(plan::WriteOp write, plan::Role role, llvm::ArrayRef<mlir::Value> reads,
                      mlir::Operation *lastCheck, MayReplace mayReplace);

/// The values between what an accumulator held, given by its `reads`, and what `write` leaves in
/// it, if each can replace the one before. Loops' carried values are among them. Empty for any
/// other binding, or if the first sum comes before `lastCheck`.
llvm::SmallVector<mlir::Value> findPartialSums(plan::WriteOp write, plan::Role role,
                                               llvm::ArrayRef<mlir::Value> reads,
                                               mlir::Operation *lastCheck, MayReplace mayReplace);

} // namespace berth::buffers
