// The page that `berth plan --html` writes.

#pragma once

#include "compiler/report/PlannedModel.h"

namespace berth::report {

/// One HTML file that needs no other. `model` was planned with reasons.
void printPage(llvm::StringRef title, const PlannedModel &model, const PlanOptions &options,
               llvm::raw_ostream &out);

} // namespace berth::report
