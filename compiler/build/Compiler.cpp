// Compiler: a C++ or CUDA compiler of this machine.

#include "compiler/build/Compiler.h"

#include "compiler/Errors.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/StringSaver.h"

using llvm::StringRef;

namespace berth::build {
namespace {

/// "ccache g++ -g" is three words, but the path of a program may hold spaces.
std::vector<std::string> splitCommand(StringRef text) {
  if (text.contains('/') && llvm::sys::fs::can_execute(text))
    return {text.str()};
  llvm::BumpPtrAllocator allocator;
  llvm::StringSaver saver(allocator);
  llvm::SmallVector<const char *> words;
  llvm::cl::TokenizeGNUCommandLine(text, saver, words);
  return {words.begin(), words.end()};
}

std::optional<std::string> findProgram(StringRef name) {
  llvm::ErrorOr<std::string> path = llvm::sys::findProgramByName(name);
  return path && llvm::sys::fs::can_execute(*path) ? std::optional(*path) : std::nullopt;
}

} // namespace

llvm::Expected<Compiler> Compiler::find(const char *variable, llvm::ArrayRef<StringRef> programs,
                                        StringRef remedy) {
  Compiler compiler;
  compiler.command = splitCommand(std::getenv(variable));
  if (compiler.command.empty()) {
    const StringRef *found = llvm::find_if(programs, findProgram);
    if (found == programs.end())
      return makeError("cannot find a compiler ({0}); {1}, or name it in {2}",
                       llvm::join(programs, ", "), remedy, variable);
    compiler.command.push_back(found->str());
  }
  std::optional<std::string> path = findProgram(compiler.program());
  if (!path)
    return makeError("cannot find '{0}', which {1} names", compiler.program(), variable);
  compiler.command.front() = *path;

  llvm::Expected<std::string> version = compiler.capture({"--version"});
  if (!version)
    return version.takeError();
  compiler.description = llvm::join(compiler.command, "\n") + "\n" + *version;
  return compiler;
}

bool Compiler::hasFlags() const {
  return llvm::any_of(command, [](StringRef word) { return word.starts_with("-"); });
}

llvm::Expected<std::string> Compiler::capture(llvm::ArrayRef<std::string> arguments) const {
  llvm::SmallString<128> log;
  if (std::error_code error = llvm::sys::fs::createTemporaryFile("berth", "log", log))
    return makeError("cannot create a temporary file: {0}", error.message());
  llvm::FileRemover removeLog(log);

  auto words = llvm::to_vector_of<StringRef>(llvm::concat<const std::string>(command, arguments));
  std::string problem;
  int status = llvm::sys::ExecuteAndWait(program(), words, std::nullopt,
                                         {StringRef(), log.str(), log.str()}, 0, 0, &problem);
  auto file = llvm::MemoryBuffer::getFile(log);
  StringRef output = file ? (*file)->getBuffer() : "";
  if (status == 0)
    return output.str();
  constexpr size_t shownBytes = 4000;
  return makeError("a compiler failed ({0}):\n  {1}\n{2}",
                   problem.empty() ? "status " + std::to_string(status) : problem,
                   llvm::join(words, " "), output.take_front(shownBytes).rtrim());
}

} // namespace berth::build
