// Any text is refused with a diagnostic, or else planned, verified and emitted.

#include "compiler/ModelFile.h"
#include "compiler/emit/Project.h"
#include "test/fuzz/Input.h"

using namespace berth;
using namespace berth::fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  // The length chooses the options, so that an input is a model file as it stands.
  PlanOptions options;
  options.target.kind = size % 2 == 0 ? TargetKind::Cpu : TargetKind::Cuda;
  options.smallest = size % 3 == 0;
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  if (std::optional<PlannedModel> model = planModelFile(asFile(data, size), options, context))
    emitProject(*model->module, model->report, {});
  return 0;
}
