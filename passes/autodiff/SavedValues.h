// Chooses the forward values from which backward can cheaply redo all that it reads.

#pragma once

#include "passes/autodiff/Phases.h"

namespace berth::autodiff {

/// What to keep instead of the operands of the entry's saves. Only pointwise ops and views lie
/// between these values and those.
llvm::SmallVector<mlir::Value> chooseSavedValues(mlir::func::FuncOp entry,
                                                 const StableValues &stable);

enum class KeptFor : uint8_t {
  /// Redoing it would mean saving at least as much.
  SmallestCut,
  /// Only pointwise ops and views are redone.
  NotPointwise,
  /// See `comparesFloatTensors`.
  Comparison,
  /// Redoing it would take too many ops, or read too many tensors.
  LongToRedo,
};

/// The same values, each with the reason that it is not redone.
llvm::DenseMap<mlir::Value, KeptFor> explainSavedValues(mlir::func::FuncOp entry,
                                                        const StableValues &stable);

/// Whether an op compares two tensors of floats. One may be made from the other, as a maximum is,
/// so the answer holds only while both come from one computation: a redone product can differ in
/// its last bits.
bool comparesFloatTensors(mlir::Operation *op);

} // namespace berth::autodiff
