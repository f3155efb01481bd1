// Takes a model's file to its sources, or finds those in the build cache.

#pragma once

#include "compiler/emit/Project.h"

namespace berth::build {

/// It holds no IR, whose memory is so free again before training takes it.
struct PlannedProject {
  emit::Project project;
  llvm::json::Value report = nullptr;
  /// Of the main entry.
  std::string entry = {};
  std::string kind = {};
  int64_t totalBytes = 0;
};

/// With a `key`, which stands for the options, the result is cached.
llvm::Expected<PlannedProject> planProject(llvm::StringRef path, const PlanOptions &plan,
                                           const emit::ProjectOptions &options,
                                           const std::optional<std::string> &key = {});

} // namespace berth::build
