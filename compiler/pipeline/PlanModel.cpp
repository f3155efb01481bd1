#include "compiler/pipeline/PlanModel.h"

#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/pipeline/Pipeline.h"
#include "dialects/graph/GraphOps.h"

#include "mlir/Pass/PassManager.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace berth::pipeline {
namespace {

void reportOverBudget(StringRef path, const report::MemoryReport &report, int64_t budget) {
  bool couldOffload = report.target.offload == Offload::None;
  source::fileError(path) << llvm::formatv(
      "no plan found within {0} ({1:n} bytes); the best needs {2} ({3:n} bytes)\n",
      formatSize(budget), budget, formatSize(report.totalBytes()), report.totalBytes());
  llvm::WithColor::note() << "it holds\n";
  report::printContents(report, llvm::errs());
  std::string enough = formatSize(report.totalBytes());
  llvm::erase(enough, ' ');
  llvm::WithColor::note() << "raise the budget to " << enough << ", or "
                          << (report.persistentBytes > budget && couldOffload
                                  ? "offload: the persistent bytes alone exceed it\n"
                                  : "compile for a smaller batch\n");
}

} // namespace

llvm::Expected<report::PlannedModel> planModel(const source::ModelText &model,
                                               const PlanOptions &options, MLIRContext &context,
                                               const Request &request) {
  Progress progress("planning");
  DialectRegistry registry;
  registerDialects(registry);
  context.appendDialectRegistry(registry);
  context.loadAllAvailableDialects();
  context.printOpOnDiagnostic(false);

  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(model.text, model.path),
                             llvm::SMLoc());
  SourceMgrDiagnosticHandler handler(sources, &context);
  ScopedDiagnosticHandler ofTheFile(&context, [&](Diagnostic &diagnostic) {
    auto place = dyn_cast<FileLineColLoc>(diagnostic.getLocation());
    bool hasNoLine = place && place.getLine() == 0 && place.getColumn() == 0;
    if (!hasNoLine || !diagnostic.getNotes().empty()) {
      Progress::clear();
      return failure();
    }
    source::fileError(model.path) << diagnostic << "\n";
    return success();
  });
  OwningOpRef<ModuleOp> module = source::parseModel(sources, context);
  if (!module)
    return diagnosed();
  bool trainsAsWritten = llvm::any_of(module->getOps<graph::ParameterOp>(), [](auto parameter) {
    return parameter.getTraining() == graph::Training::trainable;
  });

  auto journal = std::make_unique<report::Journal>(request.wantsReasons, sources);
  journal->wantsCurves = request.wantsCurve;
  PassManager pipeline(&context);
  buildPipeline(pipeline, options, journal.get());
  if (failed(pipeline.run(*module)))
    return diagnosed();

  report::MemoryReport report = report::measureMemory(*module, options.target);
  report.savings = journal->savings(report);
  if (options.budget && !request.mayExceedBudget && report.totalBytes() > *options.budget) {
    reportOverBudget(model.path, report, *options.budget);
    return diagnosed();
  }
  return report::PlannedModel{std::move(journal), std::move(module), std::move(report),
                              trainsAsWritten};
}

} // namespace berth::pipeline
