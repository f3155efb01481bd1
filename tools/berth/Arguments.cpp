// The commands and options of `berth`. LLVM's library splits the words and lays out the help.

#include "tools/berth/Arguments.h"

#include "compiler/Errors.h"
#include "compiler/Sizes.h"
#include "compiler/source/Formats.h"
#include "compiler/source/TextFile.h"
#include "dialects/Names.h"
#include "runtime/model/Cores.h"
#include "tools/berth/Commands.h"

#include "llvm/Support/CommandLine.h"

#include <cmath>
#include <deque>
#include <map>

namespace cl = llvm::cl;
using llvm::StringRef;

namespace berth::driver {
namespace {

constexpr int64_t maxThreads = 1024;
/// That of torch.amp.GradScaler.
constexpr double firstLossScale = 65536;

struct CommandInfo {
  Command command;
  StringRef name;
  StringRef summary; ///< Empty for an internal command.
  StringRef examples;
  /// The file that it reads: as usage spells it, and what it holds.
  StringRef input = "MODEL.mlir";
  StringRef subject = "model";
};

constexpr CommandInfo commands[] = {
    {runPlan, "plan", "Shows the memory that a model's step takes, and builds nothing",
     R"(
  # Where the memory goes
  berth plan model.mlir
  # The fastest plan that fits a GPU with 2 GiB
  berth plan model.mlir --target cuda --budget 2GiB
  # Why a layer's tensors are kept, and a page that shows them all
  berth plan model.mlir --why gelu --html plan.html
  # What it saves to train only some parameters
  berth plan model.mlir --train mlp --freeze '*gain'
  # The largest batch that fits
  berth plan model.mlir --budget 2MiB --largest-batch
  # The smallest plan, for a script to read
  berth plan model.mlir --budget min --json
)"},
    {runCompile, "compile", "Writes a model as source, with a C header and a CMakeLists.txt",
     R"(
  # For any CPU with AVX2, on up to 4 threads
  berth compile model.mlir --arch x86-64-v3 --threads 4 -o generated
  # For a GPU, as tuner.h and tuner_program()
  berth compile model.mlir --target cuda --arch sm_90 --name tuner -o tuner
)"},
    {runTrain, "train", "Builds a model and trains it",
     R"(
  # From the model's initializers
  berth train model.mlir --data data.safetensors --steps 100 --save trained.safetensors
  # From those weights, more gently
  berth train model.mlir --data data.safetensors --steps 20 --weights trained.safetensors --lr 1e-4
  # The first run, taken further
  berth train model.mlir --data data.safetensors --steps 150 --resume trained.safetensors
)"},
    {runRun, "run", "Builds one entry of a model, and runs it over a data set",
     R"(
  # The loss and any other scalars, without dropout
  berth run model.mlir --entry evaluate --data data.safetensors --weights trained.safetensors
  # Every output, as a file
  berth run model.mlir --entry evaluate --data data.safetensors -o outputs.safetensors
)"},
    {nullptr, "import", "Turns an ONNX or .pt2 file into a model that trains", ""}, // See Import.h.
    {runPack, "pack", "Gives offsets to buffers of known size and lifetime",
     R"(
  # The lowest packing found, of a table with the columns id, lower, upper and size
  berth pack buffers.csv -o placed.csv
  # Any packing that fits
  berth pack buffers.csv --capacity 1MiB -o placed.csv
)",
     "BUFFERS.csv", "table"},
    {runBuild, "build", "", "\n  berth build model.mlir\n"},
    {runIdentify, "identify", "", "\n  berth identify model.gguf\n", "FILE", "model"},
};

constexpr const char *overview =
    R"(Berth compiles a training step that runs in a fixed amount of memory.

usage: berth COMMAND FILE [OPTION...]
       berth --version

{0}
examples:
  berth plan model.mlir --budget 2GiB
  berth train model.mlir --data data.safetensors --steps 100

A model is a file of text or of MLIR's bytecode, an exported folder, or - for standard input.
'berth COMMAND --help' lists a command's options, with more examples.
)";

/// What an option takes: its name in the help, what it must be, and how it is stored if it is so.
struct Value {
  StringRef name; ///< Empty for a switch.
  std::string expected;
  std::function<bool(StringRef)> store;
  bool repeats = false;
};

Value sets(bool &out, bool value = true) {
  return {"", "", [&out, value](StringRef) {
            out = value;
            return true;
          }};
}

Value text(StringRef name, std::string &out, StringRef expected = "a path",
           bool (*isValid)(StringRef) = nullptr) {
  return {name, expected.str(), [&out, isValid](StringRef word) {
            return !(out = word).empty() && (!isValid || isValid(word));
          }};
}

Value paths(std::vector<std::string> &out) {
  return {"PATH", "a path", [&out](StringRef word) { return !out.emplace_back(word).empty(); },
          /*repeats=*/true};
}

template <typename T>
Value count(T &out, std::type_identity_t<T> least = 1, std::type_identity_t<T> limit = maxSteps) {
  return {"N",
          limit == maxThreads ? "an integer from 1 to 1024"
          : least             ? "a positive integer"
                              : "an integer that is not negative",
          [=, &out](StringRef word) {
            return !word.getAsInteger(10, out) && out >= least && out <= limit;
          }};
}

Value list(StringRef name, std::vector<std::string> &out) {
  return {name, "a list with commas between", [&out](StringRef word) {
            for (StringRef part : llvm::split(word, ','))
              out.push_back(part.trim().str());
            return !llvm::is_contained(out, "");
          }};
}

template <typename T>
Value choice(T &out, std::vector<std::pair<StringRef, T>> choices) {
  std::string others = llvm::join(llvm::drop_end(llvm::make_first_range(choices)), ", ");
  return {"NAME", others + " or " + choices.back().first.str(), [=, &out](StringRef word) {
            auto found = std::ranges::find(choices, word, &std::pair<StringRef, T>::first);
            if (found != choices.end())
              out = found->second;
            return found != choices.end();
          }};
}

struct Option {
  StringRef name;
  Value value;
  StringRef help;
  /// Another option, without which this one means nothing.
  StringRef needs = {};
};

std::vector<Option> updateOptions(PlanOptions &plan) {
  auto norm = [&](StringRef word) {
    return llvm::to_float(word, plan.clipNorm.emplace()) && plan.clipNorm > 0;
  };
  auto scale = [&](StringRef word) {
    if (word == "none")
      return true;
    double &first = plan.lossScale.emplace();
    return llvm::to_float(word, first) && first > 0 && std::isfinite(static_cast<float>(first));
  };
  return {
      {"--optimizer",
       choice(plan.optimizer, {{"adamw", Optimizer::AdamW},
                               {"adamw8bit", Optimizer::AdamW8bit},
                               {"adam", Optimizer::Adam},
                               {"sgd", Optimizer::Sgd},
                               {"momentum", Optimizer::Momentum},
                               {"none", Optimizer::None}}),
       "adamw (default), adamw8bit, adam, sgd, momentum or none"},
      {"--loss-scale",
       {"SCALE", "a positive number, or none", scale},
       "Scale the loss as GradScaler does, from this on (default with f16: 65536)"},
      {"--clip-norm",
       {"NORM", "a positive number", norm},
       "Scale the gradients down until their joint norm is at most this"},
      {"--accumulate", count(plan.accumulate, 1, INT32_MAX),
       "Update once for this many batches, from their mean gradient"},
      {"--skip-nonfinite", sets(plan.skipNonfinite),
       "Skip an update whose gradients are infinite or NaN"},
      {"--train", list("NAMES", plan.train), "Train only these parameters, such as 'lora_*,head'"},
      {"--freeze", list("NAMES", plan.freeze), "Do not train these, such as 'embed,h.0'"},
  };
}

std::vector<Option> modelOptions(Arguments &a) {
  PlanOptions &plan = a.plan;
  auto budget = [&](StringRef word) {
    plan.smallest = word == "min";
    plan.lean = word == "lean";
    return plan.smallest || plan.lean || (plan.budget = parseSize(word));
  };
  auto offload = [&](StringRef word) {
    plan.target.offload = word == "host" ? Offload::Host : Offload::File;
    a.offloadFolder = word == "host" ? "" : word;
    return !word.empty();
  };
  return {
      {"--budget",
       {"SIZE", "a size such as 1073741824, 512MiB or 1.5GB, or lean or min", budget},
       "The most memory, such as 512MiB or 1.5GB, or lean or min"},
      {"--offload",
       {"host|DIR", "host, or a folder", offload},
       "Where what does not fit the budget may wait: host (for a GPU), or a folder"},
      {"--target", choice(plan.target.kind, {{"cpu", TargetKind::Cpu}, {"cuda", TargetKind::Cuda}}),
       "cpu (default) or cuda"},
      {"--precision",
       choice(plan.target.precision, {{"f32", Precision::F32},
                                      {"tf32", Precision::Tf32},
                                      {"bf16", Precision::Bf16},
                                      {"f16", Precision::F16}}),
       "Round the factors of products: f32 (default), tf32 (on a GPU), bf16 or f16"},
      {"--quantize", choice(plan.quantize, {{"int8", "int8"}, {"nf4", "nf4"}}),
       "int8 or nf4: quantize the frozen weights of matmuls as they load"},
      {"--quantize-skip", list("NAMES", plan.quantizeSkip),
       "Modules for --quantize to leave alone, such as lm_head", "--quantize"},
      {"--threads", count(plan.target.threads, 1, maxThreads),
       "The most CPU threads (default: the usable cores)"},
      {"--arch",
       text("NAME", a.project.arch, "an architecture such as native, x86-64-v3 or sm_90",
            emit::isValidArch),
       "To plan and build for, such as x86-64-v3 or sm_90 (default: native)"},
  };
}

/// Of the commands that run a model.
std::vector<Option> runningOptions(Arguments &a) {
  WeightOptions &w = a.weights;
  return {
      {"--data", text("PATH", a.data), "The samples: a safetensors file, or a folder of them"},
      {"--seed", count(a.seed, 0, UINT64_MAX),
       "Seeds initializers, shuffling and dropout (default: 0)"},
      {"--weights", paths(w.paths),
       "Weights: safetensors, or Hugging Face's shards; of several, a later wins"},
      {"--map-weights", sets(w.maps), "Map the frozen weights from their files, without a copy",
       "--weights"},
      {"--ignore-extra", sets(w.ignoresExtra), "Let --weights hold tensors that the model lacks",
       "--weights"},
  };
}

std::vector<Option> trainOptions(TrainOptions &t) {
  auto rate = [&](StringRef word) {
    double &out = t.learningRate.emplace();
    return llvm::to_float(word, out) && !word.empty() && std::isfinite(out) && out >= 0;
  };
  return {
      {"--steps", count(t.steps), "Train until this many updates are done"},
      {"--epochs", count(t.epochs), "Or pass over the data this many times (default: 1)"},
      {"--no-shuffle", sets(t.shuffles, false), "Take the samples in order"},
      {"--eval-data", text("PATH", t.evalData), "Held-out samples, to evaluate on at the end"},
      {"--eval-every", count(t.evalEvery), "Also evaluate after every N steps", "--eval-data"},
      {"--save", text("FILE", t.save), "Write a checkpoint: at the end, on Ctrl-C, and between"},
      {"--save-every", count(t.saveEvery), "Save after every N steps (default: every 10 minutes)",
       "--save"},
      {"--save-frozen", sets(t.savesFrozen), "Put the frozen weights in it too", "--save"},
      {"--overwrite", sets(t.overwrites), "Let a save replace what the run did not resume"},
      {"--save-adapter", text("DIR", t.saveAdapter), "Write the adapter, as a folder for PEFT"},
      {"--resume", text("FILE", t.resume), "Go on from this checkpoint"},
      {"--lr",
       {"RATE", "a number that is not negative", rate},
       "The learning rate (default: 0.001)"},
      {"--warmup", count(t.warmup, 0), "Raise the rate evenly over the first N steps"},
      {"--schedule",
       choice(t.schedule, {{"constant", RateSchedule::Constant},
                           {"linear", RateSchedule::Linear},
                           {"cosine", RateSchedule::Cosine}}),
       "How the rate then falls: constant (default), linear or cosine"},
      {"--profile", text("FILE", t.profile), "Time each launch of a few steps, and write a trace"},
  };
}

std::vector<Option> optionsOf(Command command, Arguments &a) {
  auto capacity = [&](StringRef word) { return (a.capacity = parseSize(word)).has_value(); };
  if (command == runPack)
    return {{"-o", text("PLACED.csv", a.output), "The table to write, with offsets"},
            {"--capacity",
             {"SIZE", "a size such as 1048576, 512MiB or 1.5GB", capacity},
             "Stop at any packing that fits in this (default: seek the lowest)"}};

  if (command == runIdentify)
    return {};

  std::vector<Option> all;
  auto add = [&](llvm::ArrayRef<Option> more) { llvm::append_range(all, more); };
  add(modelOptions(a));
  if (command == runTrain || command == runRun)
    add(runningOptions(a));
  if (command == runRun) {
    add({{"--entry", text("NAME", a.plan.entry, "a name"),
          "The entry, such as predict or evaluate"},
         {"-o", text("FILE", a.output), "Write the outputs for all samples, as safetensors"}});
    return all;
  }
  add(updateOptions(a.plan));
  if (command == runTrain)
    add(trainOptions(a.train));
  if (command == runCompile)
    add({{"-o", text("DIR", a.output), "The folder to write"},
         {"--name",
          text("NAME", a.project.name,
               "a C identifier that starts with a letter, and not with 'berth'", emit::isValidName),
          "Starts the names of files and symbols (default: model)"}});
  if (command == runPlan)
    add({{"--json", sets(a.json), "Print the report as JSON"},
         {"--why", text("NAME", a.questions.why, "a name"),
          "Explain a module, parameter or line, such as h.0.mlp or model.py:41"},
         {"--html", text("FILE", a.questions.html), "Also write the arena as a page to explore"},
         {"--curve", sets(a.questions.curve), "Show what each budget costs in time"},
         {"--largest-batch", sets(a.questions.largestBatch),
          "Find the largest batch within --budget"}});
  else
    add({{"--set", list("LIST", a.plan.hyperparameters),
          "Hyperparameters, such as beta2=0.95,1.weight_decay=0"}});
  if (command != runTrain)
    add({{"--evaluate", sets(a.plan.evaluate),
          "Add an entry that only computes the loss, without dropout"},
         {"--data-parallel", sets(a.plan.dataParallel),
          "Average gradients over ranks, through berth_model_set_reducer"},
         {"--shard", count(a.plan.target.shards, 1, maxThreads),
          "Also divide weights, gradients and optimizer state between N ranks"}});
  return all;
}

std::string suggest(StringRef word, llvm::ArrayRef<std::string> known) {
  std::optional<StringRef> nearest = nearestWord(word, known);
  return nearest ? ("; did you mean '" + *nearest + "'?").str() : "";
}

llvm::Error refuseOption(StringRef name, const CommandInfo &own) {
  std::vector<std::string> known = {"--help"};
  Arguments unused;
  for (const CommandInfo &info : commands)
    for (const Option &option : optionsOf(info.command, unused))
      if (option.name == name)
        return makeError("'berth {0}' does not take {1}", own.name, name);
      else if (&info == &own)
        known.push_back(option.name.str());
  return makeError("unknown option '{0}'{1}", name, suggest(name, known));
}

/// An exported folder stands for its model. Its weights come before any others, and its example
/// inputs are the data unless there is other. Returns the options that it has so given.
std::vector<StringRef> expandFolder(Arguments &a) {
  auto inside = [folder = StringRef(a.input).rtrim('/').str()](StringRef name) {
    std::string path = folder + "/" + name.str();
    return llvm::sys::fs::exists(path) ? path : "";
  };
  if (a.command == runPack || a.command == runIdentify || a.input == source::standardInput ||
      inside(source::exportedModel).empty())
    return {};
  a.input = inside(source::exportedModel);
  if (a.command != runTrain && a.command != runRun)
    return {};
  std::vector<StringRef> options;
  if (std::string weights = inside(source::exportedWeights); !weights.empty()) {
    a.weights.paths.insert(a.weights.paths.begin(), weights);
    options.emplace_back("--weights");
  }
  if (std::string inputs = inside(source::exportedInputs); a.data.empty() && !inputs.empty()) {
    a.data = inputs;
    options.emplace_back("--data");
  }
  return options;
}

bool isRequired(StringRef option, Command command) {
  return option == "--data" || option == "--entry" || (option == "-o" && command != runRun);
}

/// Stores the command's input and options, and returns the words that were given for those.
llvm::Expected<std::map<StringRef, std::string>>
parseCommand(const CommandInfo &info, llvm::ArrayRef<const char *> words, Arguments &arguments) {
  // The library keeps these for good. A subcommand hides the options that LLVM has of its own.
  static cl::SubCommand command(info.name, info.summary);
  static cl::list<std::string> inputs(cl::Positional, cl::desc(info.input), cl::sub(command));
  static cl::list<std::string> unknown(cl::Sink, cl::sub(command));
  static std::deque<cl::opt<std::string>> valued;
  static std::deque<cl::opt<bool>> switches;
  static std::string examples = ("\nexamples:" + info.examples).str();
  static cl::extrahelp footer(examples);
  std::vector<Option> options = optionsOf(info.command, arguments);
  std::vector<std::pair<Option, std::string>> found;
  for (const Option &each : options)
    if (each.value.name.empty())
      switches.emplace_back(each.name.ltrim('-'), cl::desc(each.help), cl::sub(command),
                            cl::ValueDisallowed,
                            cl::callback([&](const bool &) { found.emplace_back(each, ""); }));
    else
      valued.emplace_back(
          each.name.ltrim('-'), cl::desc(each.help), cl::sub(command),
          cl::value_desc(each.value.name),
          cl::callback([&](const std::string &word) { found.emplace_back(each, word); }));
  if (!cl::ParseCommandLineOptions(std::ssize(words), words.data(), "", &llvm::errs()))
    return diagnosed();
  if (!unknown.empty())
    return refuseOption(StringRef(unknown.front()).split('=').first, info);

  std::map<StringRef, std::string> given;
  for (const auto &[option, word] : found) {
    if (!given.emplace(option.name, word).second && !option.value.repeats)
      return makeError("{0} is given twice", option.name);
    if (word.starts_with("--"))
      return makeError("{0} needs a value: {1}", option.name, option.value.expected);
    if (!option.value.store(word))
      return makeError("{0} is '{1}', but must be {2}", option.name, word, option.value.expected);
  }
  if (inputs.empty())
    return makeError("'berth {0}' needs a {1} file", info.name, info.subject);
  if (inputs.size() > 1)
    return makeError("two {0}s are given, '{1}' and '{2}'", info.subject, inputs[0], inputs[1]);
  arguments.input = inputs.front();
  for (StringRef option : expandFolder(arguments))
    given.try_emplace(option);
  for (const Option &option : options)
    if (!given.contains(option.name) && isRequired(option.name, info.command))
      return makeError("'berth {0}' needs {1} {2}", info.name, option.name, option.value.name);
    else if (given.contains(option.name) && !option.needs.empty() && !given.contains(option.needs))
      return makeError("{0} needs {1}", option.name, option.needs);
  return given;
}

} // namespace

llvm::Expected<Arguments> parseArguments(std::vector<const char *> words) {
  if (words.size() < 2)
    return makeError("no command is given; choose plan, compile, train, run, import or pack");
  if (StringRef(words[1]) == "help") {
    words.erase(words.begin() + 1);
    words.push_back("--help");
  }
  StringRef name = words[1];
  const auto *info = llvm::find_if(commands, [&](const CommandInfo &c) { return c.name == name; });
  Arguments a;
  if (llvm::is_contained(words, StringRef("--version"))) {
    a.answer = "berth " BERTH_VERSION "\n";
    return a;
  }
  if (name == "--help" || name == "-h") {
    std::string rows;
    for (const CommandInfo &each : commands)
      rows += each.summary.empty() ? ""
                                   : llvm::formatv("  {0,-9} {1}\n", each.name, each.summary).str();
    a.answer = llvm::formatv(overview, rows);
    return a;
  }
  if (info == std::end(commands))
    return makeError("unknown command '{0}'{1}", name,
                     suggest(name, {"plan", "compile", "train", "run", "import", "pack", "help",
                                    "--help", "--version"}));

  a.command = info->command;
  a.plan.target.threads = std::min<int64_t>(runtime::usableCores(), maxThreads);
  auto given = parseCommand(*info, words, a);
  if (!given)
    return given.takeError();
  for (StringRef option : {"--lr", "--warmup", "--schedule"})
    if (given->contains(option) && a.plan.optimizer == Optimizer::None)
      return makeError("{0} needs an optimizer, but --optimizer is none", option);
  if (a.train.steps && a.train.epochs)
    return makeError("--steps and --epochs both say how long to train; give one");
  if (a.train.overwrites && a.train.save.empty() && a.train.saveAdapter.empty())
    return makeError("--overwrite needs --save or --save-adapter");
  if (a.weights.maps && a.plan.target.kind != TargetKind::Cpu)
    return makeError("--map-weights needs --target cpu");
  if (a.plan.target.offload == Offload::Host && a.plan.target.kind != TargetKind::Cuda)
    return makeError("--offload host needs --target cuda, since the CPU computes in the host's "
                     "memory; name a folder, such as ./host");
  if (a.weights.maps && a.plan.target.offload != Offload::None)
    return makeError("--map-weights and --offload both say how to read the frozen weights, and "
                     "mapped pages count as resident; give one");
  if (a.questions.largestBatch && !a.plan.budget)
    return makeError("--largest-batch needs a size as --budget");

  if (a.command == runRun)
    a.plan.optimizer = Optimizer::None;
  if (a.plan.target.precision == Precision::F16 && a.plan.optimizer != Optimizer::None &&
      !given->contains("--loss-scale"))
    a.plan.lossScale = firstLossScale;
  a.plan.dataParallel |= given->contains("--shard");
  if (a.command == runCompile)
    a.project.offloadFolder = a.offloadFolder;
  a.plan.tracesSamples = a.command == runTrain || a.command == runRun;
  a.plan.evaluate |= !a.train.evalData.empty();
  if (a.plan.target.kind == TargetKind::Cuda)
    a.plan.target.threads = 1;
  if (StringRef arch = a.project.arch; arch.consume_front("sm_") || arch.consume_front("compute_"))
    arch.consumeInteger(10, a.plan.target.capability);
  a.project.hidesFolders = a.command == runCompile;
  a.project.poisonsArena = StringRef(std::getenv("BERTH_POISON_ARENA")) == "1";
  a.plan.skipAllRows = StringRef(std::getenv("BERTH_SKIP_ALL_ROWS")) == "1";
  a.planKey =
      llvm::formatv("{0} {1} {2} {3} {4} {5}", a.plan.target.threads, a.plan.evaluate,
                    a.project.poisonsArena, a.plan.skipAllRows, a.plan.tracesSamples, a.plan.entry);
  for (const Option &option : optionsOf(runBuild, a))
    if (option.name == "--offload")
      a.planKey += llvm::formatv("\n{0}", static_cast<int>(a.plan.target.offload));
    else if (given->contains(option.name))
      a.planKey += ("\n" + option.name + "=" + given->at(option.name)).str();
  return a;
}

} // namespace berth::driver
