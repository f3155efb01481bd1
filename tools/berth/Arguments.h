// The command line of `berth`.

#pragma once

#include "compiler/emit/Project.h"
#include "compiler/explain/Training.h"
#include "passes/Options.h"

#include "llvm/Support/Error.h"

namespace berth {

enum class Command : uint8_t { None, Plan, Compile, Train, Build, Pack };

struct TrainOptions {
  std::string data;
  std::string weights; ///< Empty when not given, like `save`.
  std::string save;
  int64_t steps = 0;
  uint64_t seed = 0;
  std::optional<double> learningRate;
};

/// What `berth plan` is asked besides.
struct Questions {
  std::string why; ///< Empty when not given, like `html`.
  std::string html;
  bool curve = false;
  bool largestBatch = false;
};

struct Arguments {
  Command command = Command::None;
  bool help = false;
  bool version = false;
  /// The model, or the buffers to pack.
  std::string input;
  PlanOptions plan;
  TrainingChoice training;
  Questions questions;
  bool json = false;
  ProjectOptions project;
  /// What --set lists.
  std::string hyperparameters;
  /// What -o names.
  std::string output;
  TrainOptions train;
  std::optional<int64_t> capacity;
};

/// `words` follow the program's name. Every error is one of usage.
llvm::Expected<Arguments> parseArguments(llvm::ArrayRef<llvm::StringRef> words);

void printHelp(Command command, llvm::raw_ostream &out);

} // namespace berth
