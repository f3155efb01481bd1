#include "compiler/build/CudaToolkit.h"

#include "compiler/Errors.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/raw_ostream.h"

#include <filesystem>

namespace fs = std::filesystem;
using llvm::StringRef;
using llvm::sys::Process;

namespace berth::build {
namespace {

constexpr const char *installThem = "run `pip install 'berth-compiler[cuda]'`";

/// The first of Python's folders of packages that holds `file`; the package and its launcher list
/// them.
std::optional<fs::path> packagesWith(StringRef file) {
  std::error_code error;
  for (StringRef folder : llvm::split(std::getenv("BERTH_PYTHON_PACKAGES"), ':'))
    if (!folder.empty() && fs::exists(fs::path(folder.str()) / file.str(), error))
      return folder.str();
  return std::nullopt;
}

/// What `variable` names, or else `inWheel`, if a wheel has `file` there. Empty for neither.
std::string rootOf(const char *variable, const std::string &inWheel, const std::string &file) {
  if (std::string named = Process::GetEnv(variable).value_or(""); !named.empty())
    return named;
  std::optional<fs::path> packages = packagesWith(inWheel + "/" + file);
  return packages ? (*packages / inWheel).string() : "";
}

/// The toolkit's libraries are seldom where the loader looks.
void addFolder(const std::string &folder, std::vector<std::string> &linkFlags) {
  llvm::append_values(linkFlags, "-L" + folder, "-Xlinker=-rpath=" + folder);
}

/// A wheel cannot hold the link from libNAME.so to the file with the version.
std::string libraryFlag(const fs::path &folder, const std::string &name) {
  std::error_code error;
  if (!fs::exists(folder / ("lib" + name + ".so"), error))
    for (const fs::directory_entry &file : fs::directory_iterator(folder, error))
      if (file.path().stem() == "lib" + name + ".so")
        return "-l:" + file.path().filename().string();
  return "-l" + name;
}

fs::path librariesBeside(const Compiler &nvcc) {
  std::error_code error;
  fs::path root = fs::canonical(nvcc.program(), error).parent_path().parent_path();
  return root / (fs::is_directory(root / "lib64", error) ? "lib64" : "lib");
}

} // namespace

llvm::Expected<CudaToolkit> CudaToolkit::find() {
  constexpr const char *wheel = "nvidia/cu13/bin/nvcc";
  std::vector<std::string> places = {
      "nvcc", Process::GetEnv("CUDA_HOME").value_or("/usr/local/cuda") + "/bin/nvcc"};
  if (std::optional<fs::path> packages = packagesWith(wheel))
    places.insert(places.begin(), *packages / wheel);
  llvm::Expected<Compiler> nvcc =
      Compiler::find("CUDACXX", llvm::to_vector_of<StringRef>(places),
                     std::string(installThem) + ", which brings NVIDIA's as wheels");
  if (!nvcc)
    return nvcc.takeError();

  CudaToolkit toolkit = {std::move(*nvcc)};
  fs::path folder = librariesBeside(toolkit.nvcc);
  if (std::error_code error; fs::is_directory(folder, error))
    addFolder(folder, toolkit.linkFlags);
  for (const char *name : {"cublas", "cublasLt"})
    toolkit.linkFlags.push_back(libraryFlag(folder, name));
  return toolkit;
}

void CudaToolkit::addCudnn() {
  std::string library = rootOf("CUDNN_ROOT", "nvidia/cudnn", "include/cudnn_graph.h");
  std::vector<std::string> flags = {"-DBERTH_CUDNN"};
  for (const std::string &root :
       {library, rootOf("CUDNN_FRONTEND_ROOT", ".", "include/cudnn_frontend.h")})
    if (!root.empty())
      flags.push_back("-I" + root + "/include");

  std::vector<std::string> probe = flags;
  llvm::append_values(probe, "-E", "-include", "cudnn_graph.h", "-include",
                      "cudnn_frontend_version.h", "-x", "c++", "/dev/null");
  if (llvm::errorToBool(nvcc.run(probe))) {
    llvm::errs() << "berth: warning: cuDNN 9 or its frontend was not found, so attention and "
                    "convolutions will be slower; "
                 << installThem << ", or set CUDNN_ROOT and CUDNN_FRONTEND_ROOT\n";
    return;
  }
  cudnnFlags = std::move(flags);
  if (!library.empty())
    addFolder(library + "/lib", linkFlags);
  llvm::append_values(linkFlags, "-l:libcudnn.so.9", libraryFlag(librariesBeside(nvcc), "nvrtc"));
}

} // namespace berth::build
