// berth: plans, compiles, trains and runs a model, and packs buffers. docs/reference/driver.md is
// its manual. Under the name berth-opt it is that tool, which so adds little to an installation.

#include "compiler/Errors.h"
#include "tools/berth-opt/Opt.h"
#include "tools/berth/Import.h"
#include "tools/berth/NamedFiles.h"
#include "tools/berth/train/Interrupts.h"

#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/WithColor.h"

#include <csignal>

using namespace berth;
using namespace berth::driver;

namespace {

enum ExitStatus : uint8_t { Done = 0, Diagnosed = 1, WrongUsage = 2 };

void printError(llvm::Error error) {
  llvm::outs().flush();
  if (std::string message = llvm::toString(std::move(error)); !message.empty())
    llvm::WithColor::error(llvm::errs(), "berth") << message << "\n";
}

llvm::Error run(const Arguments &arguments) {
  llvm::outs() << arguments.answer;
  BERTH_CHECK(checkTensorFormats(arguments));
  BERTH_CHECK(checkOutputs(arguments));
  return arguments.command ? arguments.command(arguments) : llvm::Error::success();
}

} // namespace

int main(int argc, char **argv) {
  if (argc > 0 && llvm::sys::path::filename(argv[0]) == "berth-opt")
    return opt::runPasses(argc, argv);
  llvm::InitLLVM stackTraces(argc, argv);
  llvm::setBugReportMsg("This is a bug in Berth. Please report it, with the model.\n");
  // A write past the limit on a file's size then fails, as on a full disk, and is reported.
  std::signal(SIGXFSZ, SIG_IGN);
  if (llvm::Error failure = handOverImport({argv, argv + argc})) {
    printError(std::move(failure));
    return Diagnosed;
  }
  llvm::Expected<Arguments> arguments = parseArguments({argv, argv + argc});
  if (!arguments) {
    printError(arguments.takeError());
    llvm::WithColor::note() << "'berth --help' shows the usage\n";
    return WrongUsage;
  }

  llvm::Error failure = run(*arguments);
  ExitStatus status = failure ? Diagnosed : Done;
  printError(std::move(failure));
  if (status == Done)
    training::obeyInterrupt();
  if (std::error_code error = llvm::outs().error()) {
    llvm::outs().clear_error();
    printError(makeError("cannot write to standard output: {0}", error.message()));
    return Diagnosed;
  }
  return status;
}
