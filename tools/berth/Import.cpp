#include "tools/berth/Import.h"

#include "compiler/Errors.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

#include <cstring>
#include <unistd.h>

using llvm::StringRef;

namespace berth::driver {
namespace {

constexpr const char *script = R"(
import importlib.util, runpy, sys
sys.path[:] = filter(None, sys.path)  # A published model often has a folder named onnx.
if not all(map(importlib.util.find_spec, ["berth", "torch"])):
    sys.exit("berth: error: 'berth import' needs Berth's Python package, which " + sys.executable
             + " lacks; install berth-compiler[onnx], or name another Python in BERTH_PYTHON")
runpy.run_module("berth._convert", run_name="__main__")
)";

} // namespace

llvm::Error handOverImport(llvm::ArrayRef<const char *> words) {
  bool helps = words.size() > 2 && StringRef(words[1]) == "help";
  if (words.size() < 2 || StringRef(words[helps ? 2 : 1]) != "import")
    return llvm::Error::success();

  // With its folder first on PATH, a Python beside this driver wins, and calls this driver back.
  std::string driver = llvm::sys::fs::getMainExecutable(words[0], nullptr);
  std::string path = (llvm::sys::path::parent_path(driver) + ":" + StringRef(getenv("PATH"))).str();
  setenv("PATH", path.c_str(), /*replace=*/1);
  const char *python =
      StringRef(getenv("BERTH_PYTHON")).empty() ? "python3" : getenv("BERTH_PYTHON");

  std::vector<const char *> command = {python, "-c", script};
  if (helps)
    command.push_back("--help");
  else
    llvm::append_range(command, words.drop_front(2));
  command.push_back(nullptr);
  execvp(python, const_cast<char *const *>(command.data()));
  return makeError("'berth import' cannot run '{0}': {1}; name a Python in BERTH_PYTHON", python,
                   std::strerror(errno));
}

} // namespace berth::driver
