// Builds a project with this machine's compilers. Each object file is cached by itself, so the
// runtime's are shared by all models, and those that are missing compile in parallel.

#include "tools/berth/Build.h"

#include "compiler/Progress.h"
#include "compiler/emit/OutputFolder.h"
#include "runtime/Cores.h"
#include "tools/berth/BuildCache.h"
#include "tools/berth/CudaToolkit.h"
#include "tools/berth/Errors.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/TargetParser/Host.h"

#include <atomic>
#include <filesystem>
#include <mutex>
#include <set>
#include <thread>

using llvm::StringRef;

namespace berth {
namespace {

/// What "native" stands for, since machines may share a cache.
std::string describeHardware(TargetKind target) {
  std::set<std::string> facts = {llvm::sys::getHostCPUName().str()};
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.second)
      facts.insert(feature.first().str());
  if (target == TargetKind::Cuda) {
    facts.insert(StringRef(std::getenv("CUDA_VISIBLE_DEVICES")).str());
    std::error_code none;
    for (const auto &gpu : std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", none))
      if (auto file = llvm::MemoryBuffer::getFileAsStream((gpu.path() / "information").string()))
        facts.insert((*file)->getBuffer().split('\n').first.str());
  }
  return llvm::join(facts, " ");
}

std::string hashHeaders(llvm::ArrayRef<SourceFile> files, const std::string &earlier) {
  std::vector<std::string> texts = {earlier};
  for (const SourceFile &file : files)
    if (!file.isCpp() && !file.isCuda())
      llvm::append_values(texts, file.path, file.text);
  return hashTexts(texts);
}

/// Stops starting tasks after the first error, and returns that.
llvm::Error runInParallel(size_t count, llvm::function_ref<llvm::Error(size_t)> task) {
  std::atomic<size_t> next = 0;
  std::once_flag once;
  std::optional<std::string> failure;
  auto work = [&] {
    for (size_t index = next++; index < count; index = next++) {
      if (llvm::Error error = task(index)) {
        next = count;
        std::string message = llvm::toString(std::move(error));
        std::call_once(once, [&] { failure = message; });
      }
    }
  };
  std::vector<std::jthread> workers;
  while (workers.size() < std::min<size_t>(count, runtime::usableCores()))
    workers.emplace_back(work);
  workers.clear();
  return failure ? llvm::createStringError(*failure) : llvm::Error::success();
}

class Builder {
public:
  Builder(const Project &project, BuildCache cache, Compiler cpp, std::optional<CudaToolkit> cuda)
      : project(project), cache(std::move(cache)), cpp(std::move(cpp)), cuda(std::move(cuda)) {}

  llvm::Expected<std::string> build() {
    if (project.mayUseCudnn)
      cuda->addCudnn();
    std::string inputs = hashHeaders(project.commonRuntime, "");
    addObjects(project.commonRuntime, Project::portableFlags(), inputs);
    if (project.options.arch == "native")
      hardware = describeHardware(project.target);
    inputs = hashHeaders(project.targetRuntime, inputs + hardware);
    addObjects(project.targetRuntime, project.cppFlags(), inputs);
    addObjects(project.model, project.cppFlags(), hashHeaders(project.model, inputs));

    std::string library = hashTexts(linkArguments()) + ".so";
    if (llvm::Error error = cache.ensure(library, [&](StringRef path) { return link(path); }))
      return error;
    cache.prune();
    return cache.pathOf(library);
  }

private:
  struct Object {
    const SourceFile *source;
    const Compiler *compiler;
    std::vector<std::string> flags;
    std::string name; ///< In the cache.
  };

  /// `inputs` stands for all else that the objects depend on.
  void addObjects(llvm::ArrayRef<SourceFile> files, const std::vector<std::string> &cppFlags,
                  const std::string &inputs) {
    for (const SourceFile &file : files) {
      if (!file.isCpp() && !file.isCuda())
        continue;
      bool needsNvcc = file.isCuda() || file.readsCudnn();
      const Compiler &compiler = needsNvcc ? cuda->nvcc : cpp;
      std::vector<std::string> flags = file.isCuda() ? project.cudaFlags() : cppFlags;
      if (file.readsCudnn())
        flags = cuda->cudnnFlags;
      flags.emplace_back("-std=c++20");
      for (std::string flag : {"-fPIC", "-fvisibility=hidden"})
        flags.push_back(needsNvcc ? "-Xcompiler=" + flag : flag);
      std::string key = hashTexts({compiler.identity(), llvm::join(flags, " "), inputs, file.text});
      objects.push_back({&file, &compiler, std::move(flags), key + ".o"});
    }
  }

  std::vector<std::string> linkArguments() const {
    std::vector<std::string> arguments = {"-shared"};
    for (const Object &object : objects)
      arguments.push_back(cache.pathOf(object.name));
    if (cuda)
      llvm::append_range(arguments, cuda->linkFlags);
    else
      arguments.emplace_back("-pthread");
    return arguments;
  }

  llvm::Error link(StringRef library) const {
    llvm::SmallString<128> sources;
    if (std::error_code error = llvm::sys::fs::createUniqueDirectory("berth", sources))
      return makeError("cannot create a temporary folder: {0}", error.message());
    llvm::scope_exit cleanUp([&] { std::ignore = llvm::sys::fs::remove_directories(sources); });
    for (const auto *files : {&project.commonRuntime, &project.targetRuntime, &project.model})
      if (llvm::Error error = writeFiles(sources, *files))
        return error;

    Progress progress("compiling " + llvm::Twine(objects.size()) + " files");
    std::atomic<size_t> done = 0;
    // Last first, since kernels take the longest.
    if (llvm::Error error = runInParallel(objects.size(), [&](size_t index) {
          llvm::Error error = compile(objects[objects.size() - 1 - index], sources.str().str());
          progress.show("compiled " + llvm::Twine(++done) + " of " + llvm::Twine(objects.size()) +
                        " files");
          return error;
        }))
      return error;
    progress.show("linking");
    std::vector<std::string> arguments = linkArguments();
    llvm::append_values(arguments, "-o", library.str());
    return (cuda ? cuda->nvcc : cpp).run(arguments);
  }

  llvm::Error compile(const Object &object, const std::string &sources) const {
    return cache.ensure(object.name, [&](StringRef path) -> llvm::Error {
      std::vector<std::string> arguments = object.flags;
      llvm::append_values(arguments, "-I" + sources, "-c", sources + "/" + object.source->path,
                          "-o", path.str());
      if (object.compiler == &cpp && !llvm::errorToBool(compileQuickly(object.flags, arguments)))
        return llvm::Error::success();
      return object.compiler->run(arguments);
    });
  }

  /// Reading the system's headers is most of what a small file costs, so they are precompiled. GCC
  /// and Clang both take NAME.gch for `-include NAME`; if that fails, the caller does without.
  llvm::Error compileQuickly(const std::vector<std::string> &flags,
                             std::vector<std::string> arguments) const {
    std::vector<std::string> precompile = flags;
    for (const char *header : {"algorithm", "atomic", "cmath", "cstdio", "limits", "map", "memory",
                               "optional", "span", "string", "vector"})
      llvm::append_values(precompile, "-include", header);
#ifdef __x86_64__
    if (llvm::is_contained(flags, "-march=" + project.options.arch))
      llvm::append_values(precompile, "-include", "immintrin.h");
#endif
    if (StringRef(cpp.identity()).contains("clang version"))
      precompile.emplace_back("-fpch-instantiate-templates");
    std::string name = hashTexts({cpp.identity(), llvm::join(precompile, " "), hardware}) + ".h";
    if (llvm::Error error = cache.ensure(name + ".gch", [&](StringRef path) {
          llvm::append_values(precompile, "-x", "c++-header", "/dev/null", "-o", path.str());
          return cpp.run(precompile);
        }))
      return error;
    llvm::append_values(arguments, "-include", cache.pathOf(name));
    return cpp.run(arguments);
  }

  const Project &project;
  BuildCache cache;
  Compiler cpp;
  std::optional<CudaToolkit> cuda;
  std::string hardware;
  std::vector<Object> objects;
};

} // namespace

llvm::Expected<std::string> buildLibrary(const Project &project) {
  llvm::Expected<BuildCache> cache = BuildCache::open();
  if (!cache)
    return cache.takeError();
  llvm::Expected<Compiler> cpp = Compiler::find("CXX", {"clang++-22", "c++", "clang++"});
  if (!cpp)
    return cpp.takeError();
  std::optional<CudaToolkit> cuda;
  if (project.target == TargetKind::Cuda)
    if (auto error = CudaToolkit::find().moveInto(cuda))
      return error;
  return Builder(project, std::move(*cache), std::move(*cpp), std::move(cuda)).build();
}

} // namespace berth
