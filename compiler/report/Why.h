// The answer to `berth plan --why NAME`.

#pragma once

#include "compiler/report/Explainer.h"

namespace berth::report {

struct Why {
  std::string name;
  std::string entry;
  /// Those that matter most come first.
  std::vector<Finding> findings;
};

/// `name` is a pattern for modules and parameters, a line such as "model.py:41", an op such as
/// "gelu", or a value such as "%wide". It is an error if nothing matches.
llvm::Expected<Why> askWhy(llvm::StringRef name, const PlannedModel &model,
                           const PlanOptions &options);

/// Every finding.
llvm::json::Value toJSON(const Why &why);

/// The first few, with like ones together.
void printWhy(const Why &why, llvm::raw_ostream &out);

} // namespace berth::report
