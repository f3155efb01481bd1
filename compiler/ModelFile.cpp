// Takes a model from its file to a verified plan within its budget.

#include "compiler/ModelFile.h"

#include "compiler/Batch.h"
#include "compiler/Evaluation.h"
#include "compiler/ModelText.h"
#include "compiler/Pipeline.h"
#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/TextFile.h"
#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace berth {
namespace {

/// For faults of the whole file, which have no line.
llvm::raw_ostream &fileError(StringRef path) {
  Progress::clear();
  return llvm::WithColor::error(llvm::errs(), path);
}

void reportOverBudget(StringRef path, const MemoryReport &report, int64_t budget) {
  fileError(path) << llvm::formatv(
      "no plan found within {0} ({1:n} bytes); the best needs {2} ({3:n} bytes)\n",
      formatSize(budget), budget, formatSize(report.totalBytes()), report.totalBytes());
  llvm::WithColor::note() << "it holds\n";
  printContents(report, llvm::errs());
  std::string enough = formatSize(report.totalBytes());
  llvm::erase(enough, ' ');
  llvm::WithColor::note() << "raise the budget to " << enough << ", or "
                          << (report.persistentBytes > budget
                                  ? "use a smaller model: the persistent bytes alone exceed it\n"
                                  : "compile for a smaller batch\n");
}

llvm::Error applyChanges(ModuleOp model, const Request &request) {
  if (llvm::Error error = chooseTraining(model, request.training))
    return error;
  return request.batch ? resizeBatch(model, *request.batch) : llvm::Error::success();
}

} // namespace

std::optional<PlannedModel> planModelFile(StringRef path, const PlanOptions &options,
                                          MLIRContext &context, const Request &request) {
  Progress progress("planning");
  llvm::Expected<std::string> text = readTextFile(path);
  if (!text) {
    fileError(path) << "cannot read the model: " << llvm::toString(text.takeError()) << "\n";
    return std::nullopt;
  }
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(*text, path), llvm::SMLoc());
  SourceMgrDiagnosticHandler handler(sources, &context);
  ScopedDiagnosticHandler makeRoom(&context, [](Diagnostic &) {
    Progress::clear();
    return failure();
  });
  OwningOpRef<ModuleOp> module = parseModel(sources, context);
  if (!module)
    return std::nullopt;
  if (module->getOps<func::FuncOp>().empty()) {
    fileError(path) << "the model has no entry; write one as a func.func\n";
    return std::nullopt;
  }
  bool trainsAsWritten = llvm::any_of(module->getOps<graph::ParameterOp>(), [](auto parameter) {
    return parameter.getTraining() == graph::Training::trainable;
  });
  if (llvm::Error error = applyChanges(*module, request)) {
    fileError(path) << llvm::toString(std::move(error)) << "\n";
    return std::nullopt;
  }
  if (options.evaluate && failed(addEvaluation(*module)))
    return std::nullopt;

  auto journal = std::make_unique<Journal>(request.wantsReasons, sources);
  journal->wantsCurves = request.wantsCurve;
  PassManager pipeline(&context);
  buildPipeline(pipeline, options, journal.get());
  if (failed(pipeline.run(*module)))
    return std::nullopt;

  MemoryReport report = measureMemory(*module, options.target);
  report.savings = journal->savings(report);
  if (options.budget && !request.mayExceedBudget && report.totalBytes() > *options.budget) {
    reportOverBudget(path, report, *options.budget);
    return std::nullopt;
  }
  return PlannedModel{std::move(journal), std::move(module), std::move(report), trainsAsWritten};
}

} // namespace berth
