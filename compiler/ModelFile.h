// Takes a model from its file to a verified plan within its budget.

#pragma once

#include "compiler/MemoryReport.h"
#include "compiler/TrainingChoice.h"
#include "compiler/explain/Journal.h"
#include "passes/Options.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"

#include <optional>

namespace berth {

/// What to change in a model before it is planned, and what to find out besides the plan.
struct Request {
  TrainingChoice training = {};
  /// Good only for a plan that is not run; see `resizeBatch`.
  std::optional<int64_t> batch = {};
  bool wantsReasons = false;
  bool wantsCurve = false;
  /// Whether the smallest plan found will do, if none is within the budget.
  bool mayExceedBudget = false;
};

struct PlannedModel {
  /// The module's locations point into it.
  std::unique_ptr<Journal> journal;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  MemoryReport report;
  /// Whether any parameter was trainable before the request changed which are.
  bool trainsAsWritten = true;
};

/// Prints diagnostics to standard error. The result must not outlive `context`.
std::optional<PlannedModel> planModelFile(llvm::StringRef path, const PlanOptions &options,
                                          mlir::MLIRContext &context, const Request &request = {});

} // namespace berth
