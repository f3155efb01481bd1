// Prints the CMakeLists.txt of a generated folder.

#include "compiler/emit/Project.h"
#include "compiler/emit/RuntimeSources.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MD5.h"

using llvm::formatv;

namespace berth {
namespace {

std::string sourceList(llvm::ArrayRef<SourceFile> files, bool withCudnn = false) {
  std::string text;
  for (const SourceFile &file : files)
    if ((file.isCpp() || file.isCuda()) && file.goesWithCudnn() == withCudnn)
      text += "\n    " + file.path;
  return text;
}

// The runtime's libraries are defined by the first folder that an application adds, so that all
// its models share one copy.
constexpr const char *layout = R"(# {0}
#
#   add_subdirectory(THIS_FOLDER)
#   target_link_libraries(application PRIVATE {1})

cmake_minimum_required(VERSION {2})
project({1} LANGUAGES CXX)
{3}
function(berth_add_library name)
  add_library(${{name} STATIC ${{ARGN})
  target_include_directories(${{name} PUBLIC "${{CMAKE_CURRENT_SOURCE_DIR}")
  set_target_properties(${{name} PROPERTIES
    CXX_STANDARD 20 CXX_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON{4})
endfunction()

# Fails unless the library was defined by a folder that agrees with this one.
function(berth_require library property value remedy)
  get_target_property(first ${{library} ${{property})
  if(first STREQUAL "first-NOTFOUND")
    set_target_properties(${{library} PROPERTIES ${{property} "${{value}")
  elseif(NOT first STREQUAL value)
    message(FATAL_ERROR "'{1}' is for ${{value}, but an earlier model, whose runtime it shares, is "
      "for ${{first}; ${{remedy}")
  endif()
endfunction()

set(flags "{5}")

# All the models of an application share one runtime.
if(NOT TARGET berth_runtime)
  berth_add_library(berth_runtime{6})
  target_compile_options(berth_runtime PRIVATE -fno-fast-math {11})
endif()
berth_require(berth_runtime BERTH_RUNTIME "runtime {12}" "compile all with one release of Berth")

if(NOT TARGET berth_runtime_{7})
  berth_add_library(berth_runtime_{7}{8})
  target_compile_options(berth_runtime_{7} PRIVATE "${{flags}")
  target_link_libraries(berth_runtime_{7} PUBLIC berth_runtime {9})
{13}endif()
berth_require(berth_runtime_{7} BERTH_ARCH "{14}" "give all the same --arch")

berth_add_library({1}{10})
target_compile_options({1} PRIVATE "${{flags}")
target_link_libraries({1} PUBLIC berth_runtime berth_runtime_{7})
)";

constexpr const char *portableFirst =
    R"(  # The linker keeps the first copy of an inline function. This puts the portable library first,
  # so that it can tell of an old CPU without running an instruction that the CPU lacks.
  set_property(TARGET berth_runtime APPEND PROPERTY INTERFACE_LINK_LIBRARIES
    $<LINK_ONLY:berth_runtime_cpu>)
)";

constexpr const char *cudaSetUp = R"(enable_language(CUDA)
find_package(CUDAToolkit REQUIRED)

# CMake before 3.25.2 does not know that nvcc has C++20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
)";

constexpr const char *cudnnLayout = R"(
# Attention and convolutions use cuDNN 9 if it is found, and Berth's own kernels otherwise.
if(NOT TARGET berth_runtime_cudnn)
  berth_add_library(berth_runtime_cudnn{1})
  target_compile_options(berth_runtime_cudnn PRIVATE "${{flags}")
  set_source_files_properties(runtime/cuda/CudnnLibrary.cpp PROPERTIES COMPILE_OPTIONS -O0)
  target_link_libraries(berth_runtime_cudnn PUBLIC berth_runtime_cuda)
  find_path(BERTH_CUDNN_HEADERS cudnn_graph.h
    HINTS "$ENV{{CUDNN_ROOT}/include" ${{CUDAToolkit_INCLUDE_DIRS})
  find_path(BERTH_CUDNN_FRONTEND cudnn_frontend.h
    HINTS "$ENV{{CUDNN_FRONTEND_ROOT}/include" ${{CUDAToolkit_INCLUDE_DIRS})
  find_library(BERTH_CUDNN_LIBRARY libcudnn.so.9
    HINTS "$ENV{{CUDNN_ROOT}/lib" ${{CUDAToolkit_LIBRARY_DIR})
  if(BERTH_CUDNN_HEADERS AND BERTH_CUDNN_FRONTEND AND BERTH_CUDNN_LIBRARY)
    target_compile_definitions(berth_runtime_cudnn PRIVATE BERTH_CUDNN)
    target_include_directories(berth_runtime_cudnn SYSTEM PRIVATE
      "${{BERTH_CUDNN_HEADERS}" "${{BERTH_CUDNN_FRONTEND}")
    target_link_libraries(berth_runtime_cudnn PUBLIC "${{BERTH_CUDNN_LIBRARY}" CUDA::nvrtc)
  else()
    message(WARNING "cuDNN 9 or its frontend was not found, so attention and convolutions will be "
      "slower; set CUDNN_ROOT and CUDNN_FRONTEND_ROOT")
  endif()
endif()
target_link_libraries({0} PUBLIC berth_runtime_cudnn)
)";

std::string flagsFor(llvm::StringRef language, llvm::ArrayRef<std::string> flags) {
  return formatv("$<$<COMPILE_LANGUAGE:{0}>:{1}>", language, llvm::join(flags, ";"));
}

/// Tells the runtimes of different releases apart.
std::string runtimeFingerprint() {
  llvm::MD5 hash;
  for (const EmbeddedFile &file : runtimeSources())
    hash.update(file.text);
  return hash.final().digest().substr(0, 8).str();
}

} // namespace

SourceFile emitCMakeLists(const Project &project) {
  bool isCuda = project.target == TargetKind::Cuda;
  // The application's own flags come before these, and must not change the numbers.
  std::string flags = flagsFor("CXX", {"-fno-fast-math", llvm::join(project.cppFlags(), ";")});
  if (isCuda)
    flags += ";" + flagsFor("CUDA", project.cudaFlags());
  std::string text = formatv(
      layout, generatedMark, project.options.name, isCuda ? "3.18" : "3.16",
      isCuda ? cudaSetUp : "find_package(Threads REQUIRED)\n",
      isCuda ? "\n    CUDA_STANDARD 20 CUDA_ARCHITECTURES OFF" : "", flags,
      sourceList(project.commonRuntime), isCuda ? "cuda" : "cpu", sourceList(project.targetRuntime),
      isCuda ? "CUDA::cublas CUDA::cublasLt CUDA::cudart_static" : "Threads::Threads",
      sourceList(project.model), llvm::join(Project::portableFlags(), " "), runtimeFingerprint(),
      isCuda ? "" : portableFirst, project.options.arch);
  if (project.mayUseCudnn)
    text += formatv(cudnnLayout, project.options.name, sourceList(project.targetRuntime, true));
  return {"CMakeLists.txt", text};
}

} // namespace berth
