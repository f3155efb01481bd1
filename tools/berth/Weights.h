// Weights: gives a model the values of --weights, for the commands that run it, and checks where
// its adapter is to go.

#pragma once

#include "tools/berth/Arguments.h"
#include "tools/berth/train/LoadedModel.h"

namespace berth::driver {

class Weights {
public:
  explicit Weights(const WeightOptions &options) : options(options) {}

  /// Refuses what it can before the time goes into a build.
  llvm::Error open();
  /// If a run `resumes`, its checkpoint then gives all but the frozen weights.
  llvm::Error loadInto(training::LoadedModel &model, bool resumes) const;
  /// Refuses a --save-adapter that would fail or lose something, before the time goes into
  /// training.
  llvm::Error checkAdapterFolder(const training::LoadedModel &model,
                                 const TrainOptions &train) const;

private:
  const WeightOptions &options;
};

} // namespace berth::driver
