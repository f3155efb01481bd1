// Only a model's own files are compiled for the CPU: the runtime's archives are part of Berth.
// Those for CUDA depend on the user's toolkit, so they are compiled once, and cached as all objects
// are.

#include "compiler/build/Library.h"

#include "compiler/Embedded.h"
#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/build/BuildCache.h"
#include "compiler/build/CudaToolkit.h"
#include "compiler/emit/OutputFolder.h"
#include "runtime/model/Cores.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/ThreadPool.h"

#include <atomic>
#include <filesystem>
#include <set>

using llvm::StringRef;

namespace berth::build {
namespace {

/// What "native" stands for to nvcc, since machines may share a cache.
std::string describeGpus() {
  std::set<std::string> facts = {StringRef(std::getenv("CUDA_VISIBLE_DEVICES")).str()};
  std::error_code none;
  for (const auto &gpu : std::filesystem::directory_iterator("/proc/driver/nvidia/gpus", none))
    if (auto file = llvm::MemoryBuffer::getFileAsStream((gpu.path() / "information").string()))
      facts.insert((*file)->getBuffer().split('\n').first.str());
  return llvm::join(facts, " ");
}

/// The newest whose extensions the compiler has defined its `macros` for.
const EmbeddedFile &routinesFor(StringRef macros) {
  auto isDefined = [&](StringRef x) {
    return x.empty() || macros.contains(" __" + x.upper() + "__ ");
  };
  return *llvm::find_if(llvm::reverse(runtimeArchives()), [&](const EmbeddedFile &archive) {
    return llvm::all_of(llvm::split(archive.name, ' '), isDefined);
  });
}

std::string hashHeaders(llvm::ArrayRef<emit::SourceFile> files, const std::string &earlier) {
  std::vector<std::string> texts = {earlier};
  for (const emit::SourceFile &file : files)
    if (!file.isCompiled())
      llvm::append_values(texts, file.path, file.text);
  return hashTexts(texts);
}

class Builder {
public:
  Builder(const emit::Project &project, BuildCache cache, Compiler cpp,
          std::optional<CudaToolkit> cuda)
      : project(project), runtime(project.runtime()), cache(std::move(cache)), cpp(std::move(cpp)),
        cuda(std::move(cuda)) {}

  llvm::Expected<std::string> build() {
    if (project.mayUseCudnn)
      cuda->addCudnn();
    std::vector<std::string> probe = project.cppFlags();
    llvm::append_values(probe, "-dM", "-E", "-x", "c++", "/dev/null");
    llvm::Expected<std::string> macros = cpp.capture(probe);
    if (!macros)
      return macros.takeError();
    std::string inputs = hashHeaders(
        runtime, *macros + (cuda && project.options.arch == "native" ? describeGpus() : ""));

    // The user's flags, such as for a sanitizer or another standard library, are meant for all.
    bool isFromSource = cpp.hasFlags();
    // The linker keeps the first copy of an inline function, so the portable part comes first.
    if (!isFromSource)
      BERTH_CHECK(addArchive(runtimeArchives().front()));
    for (const emit::SourceFile &file : runtime)
      if (isFromSource && !file.isFor(project.target))
        addObject(file, emit::Project::portableFlags(), inputs);
    for (const emit::SourceFile &file : runtime)
      if ((isFromSource || cuda) && file.isFor(project.target))
        addObject(file, project.cppFlags(), inputs);
    inputs = hashHeaders(project.model, inputs);
    for (const emit::SourceFile &file : project.model)
      addObject(file, project.cppFlags(), inputs);
    if (!isFromSource && !cuda)
      BERTH_CHECK(addArchive(routinesFor(*macros)));
    if (!isFromSource) // Again, for what only the model calls.
      linked.push_back(linked.front());

    std::string library = hashTexts(linkArguments()) + ".so";
    if (llvm::Error error = cache.ensure(library, [&](StringRef path) { return link(path); }))
      return error;
    cache.prune();
    return cache.pathOf(library);
  }

private:
  struct Object {
    const emit::SourceFile *source;
    const Compiler *compiler;
    std::vector<std::string> flags;
    std::string name; ///< In the cache.
  };

  llvm::Error addArchive(const EmbeddedFile &archive) {
    std::string name = hashTexts({std::string(archive.bytes)}) + ".a";
    linked.push_back(cache.pathOf(name));
    return cache.ensure(name, [&](StringRef path) {
      return llvm::writeToOutput(path, [&](llvm::raw_ostream &out) {
        out << archive.bytes;
        return llvm::Error::success();
      });
    });
  }

  /// `inputs` stands for all else that the object depends on.
  void addObject(const emit::SourceFile &file, const std::vector<std::string> &cppFlags,
                 const std::string &inputs) {
    if (!file.isCompiled())
      return;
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
    linked.push_back(cache.pathOf(objects.back().name));
  }

  std::vector<std::string> linkArguments() const {
    // Nothing in a model calls the C API, which would else be left in its archive.
    std::vector<std::string> arguments = {"-shared", "-Xlinker", "--undefined=berth_api_version"};
    llvm::append_range(arguments, linked);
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
    BERTH_CHECK(emit::writeFiles(sources, runtime));
    BERTH_CHECK(emit::writeFiles(sources, project.model));

    Progress progress("compiling " + llvm::Twine(objects.size()) + " files");
    std::atomic<size_t> done = 0;
    std::string failure;
    std::atomic<bool> hasFailed = false;
    llvm::DefaultThreadPool pool(llvm::hardware_concurrency(berth::runtime::usableCores()));
    // A model's tables come last, and take the longest.
    for (const Object &object : llvm::reverse(objects))
      pool.async([&] {
        if (llvm::Error error =
                hasFailed ? llvm::Error::success() : compile(object, sources.str().str()))
          if (std::string message = llvm::toString(std::move(error)); !hasFailed.exchange(true))
            failure = message;
        progress.show("compiled " + llvm::Twine(++done) + " of " + llvm::Twine(objects.size()) +
                      " files");
      });
    pool.wait();
    if (hasFailed)
      return llvm::createStringError(failure);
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
      return object.compiler->run(arguments);
    });
  }

  const emit::Project &project;
  std::vector<emit::SourceFile> runtime;
  BuildCache cache;
  Compiler cpp;
  std::optional<CudaToolkit> cuda;
  std::vector<Object> objects;
  std::vector<std::string> linked;
};

} // namespace

llvm::Expected<std::string> buildLibrary(const emit::Project &project) {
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

} // namespace berth::build
