// The command line of `berth`.

#pragma once

#include "compiler/emit/Project.h"
#include "passes/Options.h"

#include "llvm/Support/Error.h"

namespace berth::driver {

struct Arguments;
using Command = llvm::Error (*)(const Arguments &);

enum class RateSchedule : uint8_t { Constant, Linear, Cosine };

/// Bounds counts of steps and batches, so that sums of them cannot overflow.
inline constexpr int64_t maxSteps = int64_t{1} << 60;

struct WeightOptions {
  /// In the order in which they load.
  std::vector<std::string> paths;
  bool maps = false;
  bool ignoresExtra = false;
};

/// A path that is not given is empty, and a count 0.
struct TrainOptions {
  std::string evalData;
  std::string resume;
  std::string save;
  std::string saveAdapter;
  std::string profile;
  int64_t steps = 0;
  int64_t epochs = 0;
  int64_t evalEvery = 0;
  int64_t saveEvery = 0;
  int64_t warmup = 0;
  RateSchedule schedule = RateSchedule::Constant;
  std::optional<double> learningRate;
  bool shuffles = true;
  bool savesFrozen = false;
  bool overwrites = false;
};

/// What `berth plan` is asked besides.
struct Questions {
  std::string why; ///< Empty when not given, like `html`.
  std::string html;
  bool curve = false;
  bool largestBatch = false;
};

struct Arguments {
  Command command = nullptr;
  /// With no command, what to print: the version, or the list of commands.
  std::string answer;
  /// The model, or the buffers to pack.
  std::string input;
  PlanOptions plan;
  Questions questions;
  bool json = false;
  emit::ProjectOptions project;
  /// Stands for `plan` and `project`, in the build cache.
  std::string planKey;
  /// What -o names.
  std::string output;
  std::string data;
  std::string offloadFolder;
  uint64_t seed = 0;
  WeightOptions weights;
  TrainOptions train;
  std::optional<int64_t> capacity;
};

/// `words` start with the program's name. Every error is one of usage. A command's `--help` exits.
llvm::Expected<Arguments> parseArguments(std::vector<const char *> words);

} // namespace berth::driver
