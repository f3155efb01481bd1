// berth: plans, compiles and trains a model, and packs buffers. docs/driver.md is its manual.

#include "compiler/ModelFile.h"
#include "compiler/emit/OutputFolder.h"
#include "tools/berth/Arguments.h"
#include "tools/berth/Build.h"
#include "tools/berth/Errors.h"
#include "tools/berth/Hyperparameters.h"
#include "tools/berth/Interrupts.h"
#include "tools/berth/Outputs.h"
#include "tools/berth/Pack.h"
#include "tools/berth/Plan.h"
#include "tools/berth/Train.h"

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace berth;

namespace {

enum ExitStatus : uint8_t { Done = 0, Diagnosed = 1, WrongUsage = 2 };

void printError(llvm::Error error) {
  llvm::outs().flush();
  llvm::WithColor::error(llvm::errs(), "berth") << llvm::toString(std::move(error)) << "\n";
}

ExitStatus finish(llvm::Error error) {
  if (!error)
    return Done;
  printError(std::move(error));
  return Diagnosed;
}

/// For the Python package, which loads the library itself.
llvm::Error printBuild(const Project &project, const MemoryReport &report) {
  llvm::Expected<std::string> library = buildLibrary(project);
  if (!library)
    return library.takeError();
  if (!llvm::json::isUTF8(*library))
    return makeError("the path '{0}' is not UTF-8; set BERTH_CACHE_DIR to one that is", *library);
  llvm::outs() << llvm::json::Object{{"library", *library}, {"report", toJSON(report)}} << "\n";
  return llvm::Error::success();
}

/// Takes the model, so that its IR can be freed before training takes the memory.
llvm::Error runCommand(const Arguments &arguments, PlannedModel model) {
  if (llvm::Error error = setHyperparameters(*model.module, arguments.hyperparameters))
    return error;
  Project project = emitProject(*model.module, model.report, arguments.project);
  model.module = nullptr;
  model.journal = nullptr;
  if (arguments.command == Command::Compile)
    return writeProject(arguments.output, project);
  if (arguments.command == Command::Build)
    return printBuild(project, model.report);
  return train(project, model.report, arguments);
}

ExitStatus run(const Arguments &arguments) {
  if (arguments.help) {
    printHelp(arguments.command, llvm::outs());
    return Done;
  }
  if (arguments.version) {
    llvm::outs() << "berth " BERTH_VERSION "\n";
    return Done;
  }
  if (llvm::Error error = checkOutputs(arguments))
    return finish(std::move(error));
  if (arguments.command == Command::Pack)
    return finish(packFile(arguments));
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  if (arguments.command == Command::Plan) {
    llvm::Expected<bool> planned = answerQuestions(arguments, context);
    if (!planned)
      return finish(planned.takeError());
    return *planned ? Done : Diagnosed;
  }
  std::optional<PlannedModel> model =
      planModelFile(arguments.input, arguments.plan, context, {arguments.training});
  if (!model)
    return Diagnosed;
  return finish(runCommand(arguments, std::move(*model)));
}

} // namespace

int main(int argc, char **argv) {
  llvm::InitLLVM stackTraces(argc, argv);
  llvm::setBugReportMsg("This is a bug in Berth. Please report it, with the model.\n");
  // A write past the limit on a file's size then fails, as on a full disk, and is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  llvm::Expected<Arguments> arguments =
      parseArguments(std::vector<llvm::StringRef>(argv + 1, argv + argc));
  if (!arguments) {
    printError(arguments.takeError());
    llvm::WithColor::note() << "'berth --help' shows the usage\n";
    return WrongUsage;
  }

  ExitStatus status = run(*arguments);
  llvm::outs().flush();
  if (status == Done)
    obeyInterrupt();
  if (std::error_code error = llvm::outs().error()) {
    llvm::outs().clear_error();
    printError(makeError("cannot write to standard output: {0}", error.message()));
    return Diagnosed;
  }
  return status;
}
