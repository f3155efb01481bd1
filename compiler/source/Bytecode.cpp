// MLIR's reader trusts its input: a damaged file can crash it, or make it spin or take all memory.
// So it runs in a process of its own, within limits.

#include "compiler/source/Bytecode.h"

#include "compiler/Errors.h"
#include "compiler/source/TextFile.h"
#include "dialects/Names.h"
#include "dialects/graph/GraphOps.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/AsmState.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Signals.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace mlir;

namespace berth::source {
namespace {

enum Outcome : uint8_t { Printed = 0, Refused = 3 };

void confineThisProcess(size_t inputBytes) {
  rlim_t seconds = 5 + (inputBytes >> 20);
  rlimit time = {seconds, seconds};
  rlimit memory = {16 * maxTextBytes, 16 * maxTextBytes};
  setrlimit(RLIMIT_CPU, &time);
  setrlimit(RLIMIT_DATA, &memory);
  llvm::sys::Process::PreventCoreFiles();
  llvm::sys::unregisterHandlers();
  dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
}

/// Without its dialect, what an op has written in a form of its own reads as any attribute at all.
bool hasSoundProperties(Block &ops) {
  WalkResult walked = ops.walk([](Operation *op) {
    Attribute properties = op->isRegistered() ? nullptr : op->getPropertiesAsAttribute();
    return WalkResult(success(!properties || isa<DictionaryAttr>(properties)));
  });
  return !walked.wasInterrupted();
}

/// Prints the ops, or else why it cannot.
Outcome translate(StringRef bytes, raw_ostream &out) {
  auto aligned = llvm::MemoryBuffer::getMemBufferCopy(bytes);
  std::string cause;
  // An op's properties are read only as they were written: by a tool that knew the op, or by one
  // that did not, such as mlir-opt.
  for (bool knowsOps : {false, true}) {
    MLIRContext context(MLIRContext::Threading::DISABLED);
    context.allowUnregisteredDialects();
    context.loadDialect<func::FuncDialect>();
    if (knowsOps)
      context.loadDialect<graph::GraphDialect>();
    cause.clear();
    context.getDiagEngine().registerHandler(
        [&](Diagnostic &error) { cause = cause.empty() ? error.str() : cause; });
    Block ops;
    if (failed(readBytecodeFile(*aligned, &ops, {&context, /*verifyAfterParse=*/false})) ||
        !hasSoundProperties(ops))
      continue;
    for (Operation &op : ops)
      op.print(out, OpPrintingFlags().printGenericOpForm().enableDebugInfo());
    return Printed;
  }
  out << cause;
  return Refused;
}

} // namespace

llvm::Expected<std::string> textOfBytecode(StringRef bytes) {
  int ends[2];
  pid_t child = pipe(ends) == 0 ? fork() : -1;
  if (child < 0)
    return llvm::errorCodeToError(llvm::errnoAsErrorCode());
  if (child == 0) {
    close(ends[0]);
    confineThisProcess(bytes.size());
    llvm::raw_fd_ostream out(ends[1], /*shouldClose=*/false);
    Outcome outcome = translate(bytes, out);
    out.flush();
    _exit(outcome);
  }
  close(ends[1]);
  llvm::Expected<std::string> text = readToEnd(ends[0]);
  close(ends[0]);
  int status = -1;
  llvm::sys::RetryAfterSignal(-1, waitpid, child, &status, 0);
  if (!text || (WIFEXITED(status) && WEXITSTATUS(status) == Printed))
    return text;
  bool hasCause = WIFEXITED(status) && WEXITSTATUS(status) == Refused && !text->empty();
  return makeError("its bytecode is damaged, or of another release{0}; give the model as text",
                   hasCause ? " (" + printable(text->substr(0, 200)) + ")" : "");
}

} // namespace berth::source
