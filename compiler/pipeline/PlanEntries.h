// PlanEntries: gives each entry a plan of its own, within the memory that all of them share.

#pragma once

#include "passes/Options.h"

#include "mlir/Pass/Pass.h"

namespace berth::report {
class Journal;
} // namespace berth::report

namespace berth::pipeline {

/// Takes bound entries to a packed plan: the fastest found within the budget, or the smallest if
/// none fits. Without a budget, the smallest that redoes no FLOPs and is nearly the fastest.
std::unique_ptr<mlir::Pass> createPlanEntries(const PlanOptions &options, report::Journal *journal);

} // namespace berth::pipeline
