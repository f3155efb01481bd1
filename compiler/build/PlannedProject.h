// Takes a model's text to its sources, or finds those in the build cache.

#pragma once

#include "compiler/build/Signature.h"
#include "compiler/emit/Project.h"
#include "compiler/source/ModelText.h"

namespace berth::build {

/// It holds no IR, whose memory is so free again before training takes it.
struct PlannedProject {
  emit::Project project;
  llvm::json::Value report = nullptr;
  /// Of the main entry.
  std::string entry = {};
  std::string kind = {};
  int64_t totalBytes = 0;
  std::vector<Signature> entries = {};
};

/// With a `key`, which stands for the options, the result is cached.
llvm::Expected<PlannedProject> planProject(const source::ModelText &text, const PlanOptions &plan,
                                           const emit::ProjectOptions &options,
                                           const std::optional<std::string> &key = {});

} // namespace berth::build
