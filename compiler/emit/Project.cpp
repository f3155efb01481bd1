// Gathers a model's sources: its header, its tables, its kernels and the runtime.

#include "compiler/emit/Project.h"

#include "compiler/Embedded.h"
#include "compiler/emit/FusedEmitter.h"
#include "compiler/emit/KernelNames.h"
#include "compiler/emit/RoutineEmitter.h"
#include "compiler/emit/TableEmitter.h"
#include "compiler/emit/TransferCalls.h"
#include "dialects/plan/PlanQueries.h"
#include "runtime/abi/Program.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

/// The sizes of inputs, outputs and saved blocks, as MODEL_TRAIN_TOKENS_BYTES and _DIM0, ...
std::string tensorConstants(ModuleOp module, StringRef prefix) {
  llvm::StringSet<> taken = {"TOTAL", "PERSISTENT", "STEP"};
  std::string text;
  for (auto binding : module.getOps<plan::BindingOp>()) {
    if (!llvm::is_contained({plan::Role::input, plan::Role::output, plan::Role::saved},
                            binding.getRole()))
      continue;
    std::string stem = binding.getSymName().upper();
    llvm::transform(stem, stem.begin(), [](char c) { return llvm::isAlnum(c) ? c : '_'; });
    std::string unique = stem;
    for (int copy = 2; !taken.insert(unique).second; ++copy)
      unique = formatv("{0}_{1}", stem, copy);
    text += formatv("\n#define {0}_{1}_BYTES {2}\n", prefix, unique, bytesOf(binding.getType()));
    for (auto [axis, size] : llvm::enumerate(binding.getType().getBounds()))
      text += formatv("#define {0}_{1}_DIM{2} {3}\n", prefix, unique, axis, size);
  }
  return text;
}

SourceFile emitHeader(ModuleOp module, const report::MemoryReport &report, StringRef name) {
  constexpr const char *layout = R"(/* {0} */

#ifndef BERTH_GENERATED_{2}_H
#define BERTH_GENERATED_{2}_H

#include "runtime/berth.h"

#if BERTH_API_VERSION != {3}
#error "{1}.h was generated for version {3} of berth.h"
#endif

/* The block of memory that one instance takes, and the threads that it has workspace for. */
#define {2}_TOTAL_BYTES {4}
#define {2}_PERSISTENT_BYTES {5}
#define {2}_STEP_BYTES {6}
#define {2}_ALIGNMENT {7}
#define {2}_MAX_THREADS {8}
{9}
#ifdef __cplusplus
extern "C" {{
#endif

BERTH_API const berth_program *{1}_program(void);

#ifdef __cplusplus
}
#endif

#endif
)";
  std::string prefix = name.upper();
  std::string constants = tensorConstants(module, prefix);
  // Each transfer between ranks is a bucket too, and so is a read between steps.
  size_t collectives = report.target.shards > 1 ? TransferCalls(module).slotCount() + 1 : 0;
  if (report.accumulation && report.accumulation->isDataParallel)
    constants += formatv("\n#define {0}_BUCKET_COUNT {1}\n", prefix,
                         report.accumulation->buckets + collectives);
  return {(name + ".h").str(),
          formatv(layout, generatedMark, name, prefix, BERTH_API_VERSION, report.totalBytes(),
                  report.persistentBytes, report.stepBytes(), report.target.alignment(),
                  report.target.threads, constants)};
}

/// Kernels are spread over files that compile in parallel. Each file pays for its headers, which
/// for nvcc is seconds.
std::vector<SourceFile> emitKernels(ModuleOp module, TargetKind target, StringRef name) {
  bool isCuda = target == TargetKind::Cuda;
  size_t fileBytes = (isCuda ? 256 : 24) << 10;
  KernelNames names(module);
  std::vector<std::string> bodies;
  for (auto kernel : module.getOps<plan::KernelOpInterface>()) {
    if (isa<plan::TransferOp>(kernel))
      continue;
    if (bodies.empty() || bodies.back().size() > fileBytes)
      bodies.emplace_back();
    llvm::raw_string_ostream out(bodies.back());
    StringAttr symbol = SymbolTable::getSymbolName(kernel);
    std::string function = names.functionOf(symbol);
    out << "\n" << names.commentOn(symbol);
    if (auto routine = dyn_cast<plan::RoutineOp>(*kernel))
      emitRoutine(routine, function, runtimeNamespace(target), out);
    else
      (isCuda ? emitCudaFused : emitCpuFused)(cast<plan::FusedOp>(*kernel), function, out);
  }

  constexpr const char *layout = R"(// {0}

#include "runtime/abi/{1}/Kernels.h"

#include <cstdint>
#include <limits>

namespace {2}_kernels {{

using berth::runtime::View;
using berth::runtime::Workspace;
{3}
} // namespace {2}_kernels
)";
  std::vector<SourceFile> files;
  for (auto [index, body] : llvm::enumerate(bodies))
    files.push_back({formatv("{0}_kernels{1}.{2}", name, index, isCuda ? "cu" : "cpp"),
                     formatv(layout, generatedMark, nameOf(target), name, body)});
  return files;
}

} // namespace

std::vector<std::string> Project::cppFlags() const {
  std::vector<std::string> flags = {BERTH_KERNEL_FLAGS};
  if (target == TargetKind::Cpu)
    flags.push_back("-march=" + options.arch);
#ifdef __x86_64__
  // Left alone, compilers use half of each AVX-512 register.
  if (target == TargetKind::Cpu && !options.arch.starts_with("arm"))
    flags.emplace_back("-mprefer-vector-width=512");
#endif
  return flags;
}

std::vector<std::string> Project::cudaFlags() const {
  return {"-O3", "-DNDEBUG", "--fmad=false", "-arch=" + options.arch};
}

std::vector<SourceFile> Project::runtime() const {
  std::vector<SourceFile> files;
  for (auto [path, text] : runtimeSources()) {
    SourceFile file = {std::string(path), std::string(text)};
    bool isForAnother = file.isFor(target == TargetKind::Cpu ? TargetKind::Cuda : TargetKind::Cpu);
    if (!isForAnother && (mayUseCudnn || !file.goesWithCudnn()))
      files.push_back(std::move(file));
  }
  return files;
}

bool isValidName(StringRef name) {
  return !name.empty() && llvm::isAlpha(name[0]) && !name.starts_with_insensitive("berth") &&
         llvm::all_of(name, [](char c) { return llvm::isAlnum(c) || c == '_'; });
}

bool isValidArch(StringRef arch) {
  return !arch.empty() && llvm::all_of(arch, [](char c) {
    return llvm::isAlnum(c) || StringRef("_-+.").contains(c);
  });
}

Project emitProject(ModuleOp module, const report::MemoryReport &report,
                    const ProjectOptions &options) {
  Project project;
  project.target = report.target.kind;
  project.options = options;
  project.mayUseCudnn = mayUseCudnn(module, project.target);

  SourceFile tables = {options.name + ".cpp", formatv("// {0}\n\n", generatedMark)};
  llvm::raw_string_ostream out(tables.text);
  emitTables(module, report, options, out);
  project.model = emitKernels(module, project.target, options.name);
  project.model.push_back(std::move(tables));
  project.model.push_back(emitHeader(module, report, options.name));
  return project;
}

} // namespace berth::emit
