// The passes, in order, that turn a model into a verified plan.

#pragma once

#include "passes/Options.h"
#include "passes/Passes.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/Pass/PassManager.h"

namespace berth::report {
class Journal;
} // namespace berth::report

namespace berth::pipeline {

void registerDialects(mlir::DialectRegistry &registry);
/// A `journal` must outlive the IR.
void buildPipeline(mlir::OpPassManager &passes, const PlanOptions &options,
                   report::Journal *journal = nullptr);

// The stages that the search runs on each copy of the model that it tries, in order.

void addStreaming(mlir::OpPassManager &passes, TargetKind kind, const StreamOptions &options);
void addSkipping(mlir::OpPassManager &passes, TargetKind kind);
/// State that is away moves in pieces of at most `pieceBytes`, or whole if that is 0.
void addLowering(mlir::OpPassManager &passes, const Target &target, int64_t pieceBytes);
/// Transfers overlap other work wherever at most `overlapLimit` bytes are then live.
void addPlacement(mlir::OpPassManager &passes, const Target &target, int64_t overlapLimit);

} // namespace berth::pipeline
