// What the user asked of a plan.

#pragma once

#include "passes/Target.h"

#include <optional>
#include <string>
#include <vector>

namespace berth {

/// With `None`, gradients are added to `NAME.grad` and parameters stay as they are.
enum class Optimizer : uint8_t { None, Sgd, Momentum, Adam, AdamW, AdamW8bit };

struct PlanOptions {
  Target target;
  /// Patterns for the only parameters that train, and for those that do not.
  std::vector<std::string> train = {};
  std::vector<std::string> freeze = {};
  /// In place of the model's own. Good only for a plan that is not run.
  std::optional<int64_t> batch = {};
  Optimizer optimizer = Optimizer::AdamW;
  /// The first values of some, each as NAME=NUMBER.
  std::vector<std::string> hyperparameters = {};
  /// The first value of the threshold on the norm of all gradients.
  std::optional<double> clipNorm;
  /// How many training calls make an update.
  int64_t accumulate = 1;
  bool skipNonfinite = false;
  /// The first value of a factor on the loss, which keeps f16 gradients from vanishing.
  std::optional<double> lossScale;
  bool dataParallel = false;
  /// Whether the model must have an entry that evaluates.
  bool evaluate = false;
  /// If given, the only entry to plan, and then for its results: it updates nothing.
  std::string entry = {};
  /// Whether a batch of fixed size may be shorter.
  bool variesBatch = false;
  /// Whether to record how results join across batches (passes/model/Joining.h).
  bool tracesSamples = false;
  /// The format for the frozen weights of matmuls, if any, and patterns for those to leave alone.
  std::string quantize = {};
  std::vector<std::string> quantizeSkip = {};
  /// A bound on `total_bytes`.
  std::optional<int64_t> budget;
  /// In place of a budget: the smallest plan found, however slow.
  bool smallest = false;
  /// In place of a budget: the plan that gives 1% of its time only for 2% of all its memory.
  bool lean = false;
  /// Skips dead rows even where that saves too little to pay, so that small tests reach that code.
  bool skipAllRows = false;

  bool choosesTraining() const { return !train.empty() || !freeze.empty(); }
  /// Whether gradients are summed in accumulators, for an entry of its own to apply.
  bool accumulates() const { return accumulate > 1 || hasRanks(); }
  bool hasRanks() const { return dataParallel || target.shards > 1; }
};

} // namespace berth
