// Weights: gives a model the values of --weights, for the commands that run it.

#pragma once

#include "runtime/files/Shards.h"
#include "tools/berth/Arguments.h"
#include "tools/berth/train/LoadedModel.h"

#include <list>

namespace berth::driver {

class Weights {
public:
  explicit Weights(const WeightOptions &options) : options(options) {}

  /// Refuses what it can before the time goes into a build.
  llvm::Error open();
  /// What the model must be created without.
  berth_roles externalRoles() const { return options.maps ? BERTH_ROLE_FROZEN : 0; }
  /// If a run `resumes`, its checkpoint then gives all but the frozen weights.
  llvm::Error loadInto(training::LoadedModel &model, bool resumes) const;

private:
  const WeightOptions &options;
  std::list<runtime::Shards> files;
};

} // namespace berth::driver
