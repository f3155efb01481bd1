// Any text is refused with a diagnostic, or else planned, verified and emitted.

#include "compiler/emit/Project.h"
#include "compiler/pipeline/PlanModel.h"
#include "test/fuzz/Input.h"

using namespace berth::emit;
using namespace berth::pipeline;
using namespace berth::report;
using namespace berth::source;
using namespace berth;
using namespace berth::fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // The length chooses the options, so that an input is a model file as it stands.
  PlanOptions options;
  options.target.kind = size % 2 == 0 ? TargetKind::Cpu : TargetKind::Cuda;
  options.smallest = size % 3 == 0;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  llvm::Expected<ModelText> text = readModel(asFile(data, size));
  if (llvm::errorToBool(text.takeError()))
    return 0;
  llvm::Expected<PlannedModel> model = planModel(*text, options, context);
  if (!llvm::errorToBool(model.takeError()))
    emitProject(*model->module, model->report, {});
  return 0;
}
