// Takes a model from its text to a verified plan within its budget.

#pragma once

#include "compiler/report/PlannedModel.h"
#include "compiler/source/ModelText.h"

namespace berth::pipeline {

/// What to find out besides the plan.
struct Request {
  bool wantsReasons = false;
  bool wantsCurve = false;
  /// Whether the smallest plan found will do, if none is within the budget.
  bool mayExceedBudget = false;
};

/// Prints diagnostics to standard error. The result must not outlive `context`.
llvm::Expected<report::PlannedModel> planModel(const source::ModelText &model,
                                               const PlanOptions &options,
                                               mlir::MLIRContext &context,
                                               const Request &request = {});

} // namespace berth::pipeline
