// Search: chooses an entry's loops and recomputation together, and finishes the plan that it chose.

#pragma once

#include "passes/Options.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

namespace berth::report {
class Journal;
} // namespace berth::report

namespace berth::pipeline {

/// The memory that the choice of plans decides. Entries take turns in it.
struct Footprint {
  int64_t arenaBytes = 0;
  /// The saved blocks by their places, with their padding.
  llvm::DenseMap<mlir::StringAttr, int64_t> blockBytes;

  int64_t bytes() const;
  /// Grows to hold the entries of a packed plan too.
  void include(mlir::ModuleOp plan, const Target &target);
};

/// A module with one entry whose launches are in their final order.
struct Scheduled {
  /// Null if a pass failed, which has then said why. Transfers overlap other work wherever at most
  /// `overlapLimit` bytes are then live.
  static mlir::OwningOpRef<mlir::ModuleOp> pack(mlir::OwningOpRef<mlir::ModuleOp> module,
                                                const Target &target, double margin,
                                                int64_t overlapLimit = 0);

  mlir::OwningOpRef<mlir::ModuleOp> packed;
  /// If the target moves tensors: as it was before, to be packed again with fewer transfers.
  mlir::OwningOpRef<mlir::ModuleOp> unpacked = {};
  /// By which its estimate of time is raised.
  double margin = 1;
};

/// Takes a module with one bound entry to a packed plan. The entry gets its plainest plan if that
/// fits in what other entries have `taken` anyway. Otherwise it gets the fastest found that keeps
/// their joint footprint within `limit`, or the smallest if none does. Without a limit, it redoes
/// no FLOPs: it gets the fastest that fits in `taken`, or else the smallest that is nearly the
/// fastest. A lean plan needs no limit, and may redo some.
///
/// State that is away is rated as if what the plan leaves of `limit` will go to holding it.
///
/// Empty if a pass failed, which has then said why.
Scheduled searchEntry(mlir::ModuleOp model, const PlanOptions &options, const Footprint &taken,
                      std::optional<int64_t> limit, report::Journal *journal);

} // namespace berth::pipeline
