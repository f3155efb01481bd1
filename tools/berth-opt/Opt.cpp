#include "tools/berth-opt/Opt.h"

#include "compiler/pipeline/Pipeline.h"
#include "passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int berth::opt::runPasses(int argc, char **argv) {
  berth::registerBerthPasses();
  mlir::PassPipelineRegistration<>(
      "plan", "The whole pipeline, for one CPU thread and AdamW",
      [](mlir::OpPassManager &passes) { berth::pipeline::buildPipeline(passes, {}); });
  mlir::DialectRegistry registry;
  berth::pipeline::registerDialects(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Berth's passes\n", registry));
}
