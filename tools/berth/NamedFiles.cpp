#include "tools/berth/NamedFiles.h"

#include "compiler/Errors.h"
#include "compiler/source/Formats.h"
#include "compiler/source/TextFile.h"
#include "runtime/files/Shards.h"
#include "tools/berth/Commands.h"
#include "tools/berth/data/OutputFile.h"

#include <filesystem>

namespace fs = std::filesystem;
using llvm::StringRef;

namespace berth::driver {
namespace {

struct NamedFile {
  StringRef option;
  std::string path;
};

/// Through links too, and even if neither exists yet.
bool isSameFile(const std::string &a, const std::string &b) {
  std::error_code error;
  auto resolved = [&](const std::string &path) {
    return fs::weakly_canonical(fs::absolute(path, error), error);
  };
  return !a.empty() && !b.empty() &&
         (fs::equivalent(a, b, error) || (resolved(a) == resolved(b) && !error));
}

std::vector<NamedFile> listTensorPaths(const Arguments &arguments) {
  std::vector<NamedFile> paths = {{"--data", arguments.data},
                                  {"--eval-data", arguments.train.evalData},
                                  {"--resume", arguments.train.resume}};
  for (const std::string &path : arguments.weights.paths)
    paths.push_back({"--weights", path});
  std::erase_if(paths, [](const NamedFile &file) { return file.path.empty(); });
  return paths;
}

/// One that cannot be opened is reported when it is read.
std::vector<NamedFile> listInputs(const Arguments &arguments) {
  std::vector<NamedFile> files = {
      {arguments.command == runPack ? "the table" : "the model",
       arguments.input == source::standardInput ? "/dev/stdin" : arguments.input}};
  for (const NamedFile &given : listTensorPaths(arguments)) {
    if (given.option.ends_with("data")) {
      files.push_back(given);
      std::error_code error;
      for (const fs::directory_entry &entry : fs::directory_iterator(given.path, error))
        if (entry.path().extension() == ".safetensors")
          files.push_back({given.option, entry.path()});
    } else if (runtime::Shards shards; shards.open(given.path.c_str()).ok()) {
      files.push_back({given.option, shards.chosenPath()});
      for (const runtime::SafetensorsReader &file : shards.files())
        files.push_back({given.option, file.path()});
    }
  }
  return files;
}

} // namespace

llvm::Error checkTensorFormats(const Arguments &arguments) {
  for (const NamedFile &input : listTensorPaths(arguments)) {
    std::optional<source::Format> format = source::identifyFile(input.path);
    if (!format || format->kind == source::Format::Safetensors ||
        runtime::isFolder(input.path.c_str()) ||
        runtime::SafetensorsReader().open(input.path.c_str()).ok())
      continue;
    return makeError("{0} takes safetensors, but '{1}' is {2}; {3}", input.option, input.path,
                     format->what,
                     format->kind == source::Format::Wrapped
                         ? format->advice
                         : "write its tensors with save_file, of Python's package safetensors");
  }
  return llvm::Error::success();
}

llvm::Error checkOutputs(const Arguments &arguments) {
  const TrainOptions &train = arguments.train;
  std::vector<NamedFile> others = listInputs(arguments);
  auto isResumed = [&](const std::string &path) {
    return llvm::any_of(others, [&](const NamedFile &file) {
      return file.option == "--resume" && isSameFile(file.path, path);
    });
  };
  const std::string &html = arguments.questions.html;
  for (const NamedFile &output :
       {NamedFile{"--save", train.save},
        {"--profile", train.profile},
        {"--html", html == "-" ? "" : html},
        {"-o", arguments.command == runCompile ? "" : arguments.output}}) {
    bool saves = output.option == "--save";
    bool goesOn = saves && isResumed(output.path);
    if (output.path.empty())
      continue;
    for (const NamedFile &other : others)
      if (isSameFile(output.path, other.path) &&
          !(goesOn && (other.option == "--resume" || other.option == "--weights")))
        return makeError("{0} would replace '{1}', which is given as {2}; name another file",
                         output.option, output.path, other.option);
    const char *path = output.path.c_str();
    BERTH_CHECK(toError(runtime::AtomicFile().open(path)));
    if (arguments.command == runRun)
      BERTH_CHECK(data::OutputFile::refuseToReplace(output.path));
    else if (!saves)
      BERTH_CHECK(toError(runtime::refuseToReplaceTensors(path)));
    else if (!goesOn && !train.overwrites && !runtime::isAbsentOrEmpty(path))
      return makeError(
          "--save would replace '{0}', which this run did not resume; add --resume {0} "
          "to go on from it, or --overwrite to start again",
          output.path);
    others.push_back(output);
  }
  return llvm::Error::success();
}

} // namespace berth::driver
