// Parses the command line, and prints help, from one table of commands and one of flags.

#include "tools/berth/Arguments.h"

#include "compiler/Errors.h"
#include "compiler/Sizes.h"
#include "runtime/model/Cores.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

#include <cmath>

using llvm::StringRef;

namespace berth::driver {
namespace {

constexpr int64_t maxThreads = 1024;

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
    {Command::Plan, "plan", "Shows the memory that a model's step takes, and builds nothing",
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
    {Command::Compile, "compile", "Writes a model as source, with a C header and a CMakeLists.txt",
     R"(
  # For any CPU with AVX2, on up to 4 threads
  berth compile model.mlir --arch x86-64-v3 --threads 4 -o generated
  # For a GPU, as tuner.h and tuner_program()
  berth compile model.mlir --target cuda --arch sm_90 --name tuner -o tuner
)"},
    {Command::Train, "train", "Builds a model and trains it",
     R"(
  # From the model's initializers
  berth train model.mlir --data data.safetensors --steps 100 --save trained.safetensors
  # From those weights, more gently
  berth train model.mlir --data data.safetensors --steps 20 --weights trained.safetensors --lr 1e-4
  # The first run, taken further
  berth train model.mlir --data data.safetensors --steps 150 --resume trained.safetensors
)"},
    {Command::Pack, "pack", "Gives offsets to buffers of known size and lifetime",
     R"(
  # The lowest packing found, of a table with the columns id, lower, upper and size
  berth pack buffers.csv -o placed.csv
  # Any packing that fits
  berth pack buffers.csv --capacity 1MiB -o placed.csv
)",
     "BUFFERS.csv", "table"},
    {Command::Build, "build", "", "\n  berth build model.mlir\n"},
};

using CommandSet = unsigned;
constexpr CommandSet only(Command command) { return 1U << static_cast<unsigned>(command); }
constexpr CommandSet modelCommands = ~only(Command::Pack);

struct Flag {
  StringRef name;
  StringRef value; ///< Empty for a switch.
  CommandSet commands;
  bool isRequired;
  StringRef help;
  /// What `store` accepts.
  StringRef expected;
  bool (*store)(StringRef value, Arguments &arguments);
};

template <typename T>
bool storeChoice(StringRef text, T &out, std::initializer_list<std::pair<StringRef, T>> choices) {
  const auto *found = llvm::find_if(choices, [&](auto &choice) { return choice.first == text; });
  if (found != choices.end())
    out = found->second;
  return found != choices.end();
}

bool storeText(StringRef text, std::string &out) {
  out = text;
  return !text.empty();
}

bool storeCount(StringRef text, int64_t &out, int64_t maximum) {
  return !text.getAsInteger(10, out) && out >= 1 && out <= maximum;
}

bool storePatterns(StringRef text, std::vector<std::string> &out) {
  for (StringRef pattern : llvm::split(text, ','))
    out.push_back(pattern.trim().str());
  return !llvm::is_contained(out, "");
}

bool storeAmount(StringRef text, double &out) {
  return llvm::to_float(text, out) && !text.empty() && std::isfinite(out) && out >= 0;
}

constexpr Flag flags[] = {
    {"-o", "DIR", only(Command::Compile), true, "The folder to write", "a folder",
     [](StringRef text, Arguments &a) { return storeText(text, a.output); }},
    {"-o", "PLACED.csv", only(Command::Pack), true, "The table to write, with offsets", "a file",
     [](StringRef text, Arguments &a) { return storeText(text, a.output); }},
    {"--capacity", "SIZE", only(Command::Pack), false,
     "Stop at any packing that fits in this (default: seek the lowest)",
     "a size such as 1048576, 512MiB or 1.5GB",
     [](StringRef text, Arguments &a) { return (a.capacity = parseSize(text)).has_value(); }},
    {"--name", "NAME", only(Command::Compile), false,
     "Starts the names of files and symbols (default: model)",
     "a C identifier that starts with a letter, and not with 'berth'",
     [](StringRef text, Arguments &a) { return emit::isValidName(a.project.name = text); }},
    {"--json", "", only(Command::Plan), false, "Print the report as JSON", "",
     [](StringRef, Arguments &a) { return a.json = true; }},
    {"--why", "NAME", only(Command::Plan), false,
     "Explain a module, parameter or line, such as h.0.mlp or model.py:41", "a name",
     [](StringRef text, Arguments &a) { return storeText(text, a.questions.why); }},
    {"--html", "FILE", only(Command::Plan), false, "Also write the arena as a page to explore",
     "a file", [](StringRef text, Arguments &a) { return storeText(text, a.questions.html); }},
    {"--curve", "", only(Command::Plan), false, "Show what each budget costs in time", "",
     [](StringRef, Arguments &a) { return a.questions.curve = true; }},
    {"--largest-batch", "", only(Command::Plan), false, "Find the largest batch within --budget",
     "", [](StringRef, Arguments &a) { return a.questions.largestBatch = true; }},
    {"--evaluate", "", only(Command::Plan) | only(Command::Compile) | only(Command::Build), false,
     "Add an entry that only computes the loss, without dropout", "",
     [](StringRef, Arguments &a) { return a.plan.evaluate = true; }},
    {"--data", "PATH", only(Command::Train), true,
     "The samples: a safetensors file, or a folder of them", "a file or folder",
     [](StringRef text, Arguments &a) { return storeText(text, a.train.data); }},
    {"--steps", "N", only(Command::Train), false, "Train until this many updates are done",
     "a positive integer",
     [](StringRef text, Arguments &a) { return storeCount(text, a.train.steps, maxSteps); }},
    {"--epochs", "N", only(Command::Train), false,
     "Or pass over the data this many times (default: 1)", "a positive integer",
     [](StringRef text, Arguments &a) { return storeCount(text, a.train.epochs, maxSteps); }},
    {"--no-shuffle", "", only(Command::Train), false, "Take the samples in order", "",
     [](StringRef, Arguments &a) {
       a.train.shuffles = false;
       return true;
     }},
    {"--seed", "N", only(Command::Train), false,
     "Seeds initializers, shuffling and dropout (default: 0)", "an integer that is not negative",
     [](StringRef text, Arguments &a) { return !text.getAsInteger(10, a.train.seed); }},
    {"--eval-data", "PATH", only(Command::Train), false,
     "Held-out samples, to evaluate on at the end", "a file or folder",
     [](StringRef text, Arguments &a) {
       return a.plan.evaluate = storeText(text, a.train.evalData);
     }},
    {"--eval-every", "N", only(Command::Train), false, "Also evaluate after every N steps",
     "a positive integer",
     [](StringRef text, Arguments &a) { return storeCount(text, a.train.evalEvery, maxSteps); }},
    {"--weights", "PATH", only(Command::Train), false,
     "The first weights: safetensors, or Hugging Face's shards", "a file or folder",
     [](StringRef text, Arguments &a) { return storeText(text, a.train.weights); }},
    {"--map-weights", "", only(Command::Train), false,
     "Map the frozen weights from their files, without a copy", "",
     [](StringRef, Arguments &a) { return a.train.mapsWeights = true; }},
    {"--ignore-extra", "", only(Command::Train), false,
     "Let --weights hold tensors that the model lacks", "",
     [](StringRef, Arguments &a) { return a.train.ignoresExtra = true; }},
    {"--save", "FILE", only(Command::Train), false,
     "Write a checkpoint here: at the end, on Ctrl-C, and between", "a file",
     [](StringRef text, Arguments &a) { return storeText(text, a.train.save); }},
    {"--save-every", "N", only(Command::Train), false,
     "Save after every N steps (default: every 10 minutes)", "a positive integer",
     [](StringRef text, Arguments &a) { return storeCount(text, a.train.saveEvery, maxSteps); }},
    {"--save-frozen", "", only(Command::Train), false,
     "Put the frozen weights in the checkpoint too", "",
     [](StringRef, Arguments &a) { return a.train.savesFrozen = true; }},
    {"--overwrite", "", only(Command::Train), false,
     "Let --save replace a file that the run did not resume", "",
     [](StringRef, Arguments &a) { return a.train.overwrites = true; }},
    {"--resume", "FILE", only(Command::Train), false, "Go on from this checkpoint", "a file",
     [](StringRef text, Arguments &a) { return storeText(text, a.train.resume); }},
    {"--lr", "RATE", only(Command::Train), false, "The learning rate (default: 0.001)",
     "a number that is not negative",
     [](StringRef text, Arguments &a) {
       return storeAmount(text, a.train.learningRate.emplace());
     }},
    {"--warmup", "N", only(Command::Train), false, "Raise the rate evenly over the first N steps",
     "an integer that is not negative",
     [](StringRef text, Arguments &a) {
       return text == "0" || storeCount(text, a.train.warmup, maxSteps);
     }},
    {"--schedule", "NAME", only(Command::Train), false,
     "How the rate then falls: constant (default), linear or cosine", "constant, linear or cosine",
     [](StringRef text, Arguments &a) {
       return storeChoice(text, a.train.schedule,
                          {{"constant", RateSchedule::Constant},
                           {"linear", RateSchedule::Linear},
                           {"cosine", RateSchedule::Cosine}});
     }},
    {"--profile", "FILE", only(Command::Train), false,
     "Time each launch of a few steps, and write a trace", "a file",
     [](StringRef text, Arguments &a) { return storeText(text, a.train.profile); }},
    {"--budget", "SIZE", modelCommands, false, "The most memory, such as 512MiB or 1.5GB, or min",
     "a size such as 1073741824, 512MiB or 1.5GB, or min",
     [](StringRef text, Arguments &a) {
       a.plan.smallest = text == "min";
       a.plan.budget = parseSize(text);
       return a.plan.smallest || a.plan.budget.has_value();
     }},
    {"--optimizer", "NAME", modelCommands, false, "adamw (default), adam, sgd, momentum or none",
     "adamw, adam, sgd, momentum or none",
     [](StringRef text, Arguments &a) {
       return storeChoice(text, a.plan.optimizer,
                          {{"adamw", Optimizer::AdamW},
                           {"adam", Optimizer::Adam},
                           {"sgd", Optimizer::Sgd},
                           {"momentum", Optimizer::Momentum},
                           {"none", Optimizer::None}});
     }},
    {"--set", "LIST", modelCommands & ~only(Command::Plan), false,
     "Hyperparameters, such as beta2=0.95,1.weight_decay=0", "a list such as nesterov=1,1.lr=0.1",
     [](StringRef text, Arguments &a) { return storePatterns(text, a.plan.hyperparameters); }},
    {"--clip-norm", "NORM", modelCommands, false,
     "Scale the gradients down until their joint norm is at most this", "a positive number",
     [](StringRef text, Arguments &a) {
       double &norm = a.plan.clipNorm.emplace();
       return llvm::to_float(text, norm) && norm > 0;
     }},
    {"--accumulate", "N", modelCommands, false,
     "Update once for this many batches, from their mean gradient", "a positive integer",
     [](StringRef text, Arguments &a) { return storeCount(text, a.plan.accumulate, INT32_MAX); }},
    {"--skip-nonfinite", "", modelCommands, false,
     "Skip an update whose gradients are infinite or NaN", "",
     [](StringRef, Arguments &a) { return a.plan.skipNonfinite = true; }},
    {"--data-parallel", "", modelCommands & ~only(Command::Train), false,
     "Average gradients over ranks, through berth_model_set_reducer", "",
     [](StringRef, Arguments &a) { return a.plan.dataParallel = true; }},
    {"--train", "NAMES", modelCommands, false, "Train only these parameters, such as 'lora_*,head'",
     "patterns, with commas between",
     [](StringRef text, Arguments &a) { return storePatterns(text, a.plan.train); }},
    {"--freeze", "NAMES", modelCommands, false, "Do not train these, such as 'embed,h.0'",
     "patterns, with commas between",
     [](StringRef text, Arguments &a) { return storePatterns(text, a.plan.freeze); }},
    {"--target", "NAME", modelCommands, false, "cpu (default) or cuda", "cpu or cuda",
     [](StringRef text, Arguments &a) {
       return storeChoice(text, a.plan.target.kind,
                          {{"cpu", TargetKind::Cpu}, {"cuda", TargetKind::Cuda}});
     }},
    {"--precision", "NAME", modelCommands, false,
     "Round the factors of products: f32 (default), tf32 (on a GPU) or bf16", "f32, tf32 or bf16",
     [](StringRef text, Arguments &a) {
       return storeChoice(
           text, a.plan.target.precision,
           {{"f32", Precision::F32}, {"tf32", Precision::Tf32}, {"bf16", Precision::Bf16}});
     }},
    {"--quantize", "NAME", modelCommands, false,
     "int8 or nf4: quantize the frozen weights of matmuls as they load", "int8 or nf4",
     [](StringRef text, Arguments &a) {
       a.plan.quantize = text;
       return text == "int8" || text == "nf4";
     }},
    {"--quantize-skip", "NAMES", modelCommands, false,
     "Modules for --quantize to leave alone, such as lm_head", "names with commas between them",
     [](StringRef text, Arguments &a) { return storePatterns(text, a.plan.quantizeSkip); }},
    {"--threads", "N", modelCommands, false, "The most CPU threads (default: the usable cores)",
     "an integer from 1 to 1024",
     [](StringRef text,
        Arguments &a) { return storeCount(text, a.plan.target.threads, maxThreads); }},
    {"--arch", "NAME", modelCommands, false,
     "To plan and build for, such as x86-64-v3 or sm_90 (default: native)",
     "an architecture such as native, x86-64-v3 or sm_90",
     [](StringRef text, Arguments &a) {
       if (StringRef digits = text; digits.consume_front("sm_") || digits.consume_front("compute_"))
         digits.consumeInteger(10, a.plan.target.capability);
       return emit::isValidArch(a.project.arch = text);
     }},
};

auto flagsOf(Command command) {
  return llvm::make_filter_range(flags, [=](const Flag &f) { return f.commands & only(command); });
}

const CommandInfo &infoOf(Command command) {
  return *llvm::find_if(commands, [&](const CommandInfo &c) { return c.command == command; });
}

std::string spelling(const Flag &flag) { return (flag.name + " " + flag.value).str(); }

/// The nearest of `known`, if `word` is its start or a few slips of the hand away.
std::string suggest(StringRef word, llvm::ArrayRef<StringRef> known) {
  constexpr unsigned far = 4;
  auto distance = [&](StringRef name) {
    unsigned slips = word.edit_distance_insensitive(name);
    return slips <= 2 && 2 * slips <= word.size()       ? slips
           : word.size() >= 4 && name.starts_with(word) ? far - 1
                                                        : far;
  };
  StringRef nearest = std::ranges::min(known, {}, distance);
  return distance(nearest) < far ? ("; did you mean '" + nearest + "'?").str() : "";
}

std::string suggestFlag(StringRef word, Command command) {
  auto known = llvm::map_to_vector(flagsOf(command), std::mem_fn(&Flag::name));
  known.push_back("--help");
  return suggest(word, known);
}

/// Takes one flag, with its value, from the front of `words`.
llvm::Error parseFlag(llvm::ArrayRef<StringRef> &words, llvm::StringSet<> &given,
                      Arguments &arguments) {
  StringRef word = words.consume_front();
  auto [name, value] = word.split('=');
  if (llvm::none_of(flags, [&](const Flag &f) { return f.name == name; }))
    return makeError("unknown option '{0}'{1}", name, suggestFlag(name, arguments.command));
  const Flag *flag = llvm::find_if(
      flags, [&](const Flag &f) { return f.name == name && f.commands & only(arguments.command); });
  if (flag == std::end(flags))
    return makeError("'berth {0}' does not take {1}", infoOf(arguments.command).name, name);
  if (!given.insert(name).second)
    return makeError("{0} is given twice", name);

  bool isJoined = word.contains('=');
  if (flag->value.empty() && isJoined)
    return makeError("{0} takes no value", name);
  if (!flag->value.empty() && !isJoined) {
    if (words.empty() || words.front().starts_with("--"))
      return makeError("{0} needs a value: {1}", name, flag->expected);
    value = words.consume_front();
  }
  if (!flag->store(value, arguments))
    return makeError("{0} is '{1}', but must be {2}", name, value, flag->expected);
  if (flag->commands & only(Command::Build))
    arguments.planKey += (name + "=" + value + "\n").str();
  return llvm::Error::success();
}

llvm::Error checkTrainingFlags(const llvm::StringSet<> &given, const Arguments &arguments) {
  for (StringRef name : {"--lr", "--warmup", "--schedule"})
    if (given.contains(name) && arguments.plan.optimizer == Optimizer::None)
      return makeError("{0} needs an optimizer, but --optimizer is none", name);
  for (auto [name, needed] :
       {std::pair("--eval-every", "--eval-data"), std::pair("--save-every", "--save"),
        std::pair("--save-frozen", "--save"), std::pair("--map-weights", "--weights"),
        std::pair("--ignore-extra", "--weights"), std::pair("--overwrite", "--save")})
    if (given.contains(name) && !given.contains(needed))
      return makeError("{0} needs {1}", name, needed);
  if (given.contains("--steps") && given.contains("--epochs"))
    return makeError("--steps and --epochs both say how long to train; give one");
  if (arguments.train.mapsWeights && arguments.plan.target.kind != TargetKind::Cpu)
    return makeError("--map-weights needs --target cpu");
  return llvm::Error::success();
}

} // namespace

llvm::Expected<Arguments> parseArguments(llvm::ArrayRef<StringRef> words) {
  if (words.empty())
    return makeError("no command is given; choose plan, compile, train or pack");
  Arguments arguments;
  arguments.help = llvm::is_contained(words, "--help") || llvm::is_contained(words, "-h");
  arguments.version = llvm::is_contained(words, "--version");
  StringRef name = words.consume_front();
  if (name == "help") {
    arguments.help = true;
    name = words.empty() ? "--help" : words.front();
  }
  const auto *info = llvm::find_if(commands, [&](const CommandInfo &c) { return c.name == name; });
  if (info != std::end(commands))
    arguments.command = info->command;
  if ((arguments.help || arguments.version) &&
      (arguments.command != Command::None || name.starts_with("-")))
    return arguments;
  if (arguments.command == Command::None)
    return makeError(
        "unknown command '{0}'{1}", name,
        suggest(name, {"plan", "compile", "train", "pack", "help", "--help", "--version"}));

  arguments.plan.target.threads = std::min<int64_t>(runtime::usableCores(), maxThreads);
  arguments.project.poisonsArena = StringRef(std::getenv("BERTH_POISON_ARENA")) == "1";
  llvm::StringSet<> given;
  while (!words.empty()) {
    if (words.front().starts_with("-")) {
      if (llvm::Error error = parseFlag(words, given, arguments))
        return error;
    } else if (arguments.input.empty()) {
      arguments.input = words.consume_front();
    } else {
      return makeError("two {0}s are given, '{1}' and '{2}'", info->subject, arguments.input,
                       words.front());
    }
  }

  if (arguments.input.empty())
    return makeError("'berth {0}' needs a {1} file", name, info->subject);
  for (const Flag &flag : flagsOf(arguments.command))
    if (flag.isRequired && !given.contains(flag.name))
      return makeError("'berth {0}' needs {1}", name, spelling(flag));
  BERTH_CHECK(checkTrainingFlags(given, arguments));
  if (arguments.questions.largestBatch && !arguments.plan.budget)
    return makeError("--largest-batch needs a size as --budget");
  if (arguments.plan.quantize.empty() && !arguments.plan.quantizeSkip.empty())
    return makeError("--quantize-skip needs --quantize");
  if (arguments.plan.target.kind == TargetKind::Cuda)
    arguments.plan.target.threads = 1;
  arguments.planKey += llvm::formatv("{0} {1} {2}\n", arguments.plan.target.threads,
                                     arguments.plan.evaluate, arguments.project.poisonsArena);
  return arguments;
}

void printHelp(Command command, llvm::raw_ostream &out) {
  if (command == Command::None) {
    out << "Berth compiles a training step that runs in a fixed amount of memory.\n\n"
        << "usage: berth COMMAND FILE [OPTION...]\n       berth --version\n\n";
    for (const CommandInfo &info : commands)
      if (!info.summary.empty())
        out << llvm::formatv("  {0,-9} {1}\n", info.name, info.summary);
    out << "\nexamples:\n  berth plan model.mlir --budget 2GiB\n"
        << "  berth train model.mlir --data data.safetensors --steps 100\n"
        << "\n'berth COMMAND --help' lists a command's options, with more examples.\n";
    return;
  }

  const CommandInfo &info = infoOf(command);
  if (!info.summary.empty())
    out << info.summary << ".\n\n";
  out << "usage: berth " << info.name << " " << info.input;
  for (const Flag &flag : flagsOf(command))
    if (flag.isRequired)
      out << " " << spelling(flag);
  out << " [OPTION...]\n\n";
  for (const Flag &flag : flagsOf(command))
    out << llvm::formatv("  {0,-17} {1}\n", spelling(flag), flag.help);
  out << "\nexamples:" << info.examples;
}

} // namespace berth::driver
