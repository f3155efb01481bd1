// Prints the CMakeLists.txt of a generated folder: the facts that runtime/Model.cmake builds from.

#include "compiler/Embedded.h"
#include "compiler/emit/Project.h"

#include "llvm/Support/MD5.h"

using llvm::formatv;

namespace berth::emit {
namespace {

/// Tells the runtimes of different releases apart.
std::string runtimeFingerprint() {
  llvm::MD5 hash;
  for (const EmbeddedFile &file : runtimeSources())
    hash.update(file.bytes);
  return hash.final().digest().substr(0, 8).str();
}

} // namespace

SourceFile emitCMakeLists(const Project &project) {
  llvm::MapVector<llvm::StringRef, std::vector<std::string>> facts;
  facts["name"] = {project.options.name};
  facts["target"] = {nameOf(project.target)};
  facts["arch"] = {project.options.arch};
  facts["release"] = {runtimeFingerprint()};
  facts["portable_flags"] = Project::portableFlags();
  facts["cpp_flags"] = project.cppFlags();
  facts["cuda_flags"] =
      project.target == TargetKind::Cuda ? project.cudaFlags() : std::vector<std::string>();
  facts["cudnn_sources"] = {};
  for (const SourceFile &file : project.model)
    if (file.isCompiled())
      facts["model_sources"].push_back(file.path);
  for (const SourceFile &file : project.runtime())
    if (file.isCompiled())
      facts[file.goesWithCudnn()         ? "cudnn_sources"
            : file.isFor(project.target) ? "target_sources"
                                         : "portable_sources"]
          .push_back(file.path);

  constexpr const char *layout = R"(# {0}
#
#   add_subdirectory(THIS_FOLDER)
#   target_link_libraries(application PRIVATE {1})

cmake_minimum_required(VERSION {2})
project({1} LANGUAGES CXX)

{3}
include(runtime/Model.cmake)
)";
  std::string settings;
  for (const auto &[name, values] : facts)
    settings += formatv("set(berth_{0} {1})\n", name,
                        llvm::join(values, name.ends_with("sources") ? "\n  " : " "));
  return {"CMakeLists.txt",
          formatv(layout, generatedMark, project.options.name,
                  project.target == TargetKind::Cuda ? "3.18" : "3.16", settings)};
}

} // namespace berth::emit
