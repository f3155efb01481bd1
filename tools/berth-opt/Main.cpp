// berth-opt: runs any of Berth's passes alone, or all of them, on IR in text.

#include "compiler/pipeline/Pipeline.h"
#include "passes/Passes.h"

#include "mlir/Tools/mlir-opt/MlirOptMain.h"

int main(int argc, char **argv) {
  berth::registerBerthPasses();
  mlir::PassPipelineRegistration<>(
      "plan", "The whole pipeline, for one CPU thread and AdamW",
      [](mlir::OpPassManager &passes) { berth::pipeline::buildPipeline(passes, {}); });
  mlir::DialectRegistry registry;
  berth::pipeline::registerDialects(registry);
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "Berth's passes\n", registry));
}
