#include "compiler/pipeline/Pipeline.h"

#include "compiler/pipeline/PlanEntries.h"
#include "compiler/report/Journal.h"
#include "passes/Passes.h"

namespace berth::pipeline {

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<bounded::BoundedDialect, graph::GraphDialect, plan::PlanDialect,
                  mlir::arith::ArithDialect, mlir::func::FuncDialect, mlir::math::MathDialect>();
}

static void addUpdate(mlir::OpPassManager &passes, const PlanOptions &options) {
  if (options.lossScale)
    passes.addPass(createScaleLoss({*options.lossScale}));
  if (options.accumulates())
    passes.addPass(createAccumulateGradients({options.accumulate, options.hasRanks()}));
  bool unscales = options.lossScale && options.optimizer != Optimizer::None;
  bool skips = options.skipNonfinite || unscales;
  if (options.clipNorm || skips)
    passes.addPass(createClipGradients({options.clipNorm.value_or(0), skips, unscales}));
  passes.addPass(createAttachOptimizer({options.optimizer}));
  if (skips)
    passes.addPass(createSkipNonfinite({.buffers = options.skipNonfinite}));
  if (unscales)
    passes.addPass(createAdaptScale());
  passes.addPass(createSetHyperparameters({llvm::to_vector(options.hyperparameters)}));
}

void buildPipeline(mlir::OpPassManager &passes, const PlanOptions &options,
                   report::Journal *journal) {
  auto watch = [&](report::Moment moment) {
    if (journal)
      passes.addPass(journal->watch(moment));
  };
  TargetKind kind = options.target.kind;
  passes.addPass(createInlineCalls());
  passes.addPass(createCheckModel());
  if (options.choosesTraining())
    passes.addPass(
        createChooseTraining({llvm::to_vector(options.train), llvm::to_vector(options.freeze)}));
  if (options.batch)
    passes.addPass(createResizeBatch({*options.batch}));
  if (options.evaluate || options.entry == "evaluate")
    passes.addPass(createAddEvaluation({.byName = !options.evaluate}));
  if (!options.entry.empty())
    passes.addPass(createChooseEntry({options.entry}));
  if (options.variesBatch)
    passes.addPass(createVaryBatch());
  // Counts would make a training step larger than `berth plan` says.
  if (options.tracesSamples)
    passes.addPass(createTraceSamples({.counts = !options.entry.empty()}));
  passes.addPass(createTraceGradients());
  passes.addPass(createLowerUnsigned());
  watch(report::Moment::Written);
  if (!options.quantize.empty())
    passes.addPass(createQuantizeWeights(
        {options.quantize, {options.quantizeSkip.begin(), options.quantizeSkip.end()}}));
  passes.addPass(createGuardIndices());
  passes.addPass(createPushEdits());
  if (options.accumulates())
    passes.addPass(createWeighCalls({.f16 = options.target.precision == Precision::F16}));
  if (options.target.precision >= Precision::Bf16)
    passes.addPass(createMixPrecision({.f16 = options.target.precision == Precision::F16}));
  passes.addPass(createWidenHalves({kind}));
  passes.addPass(createFoldDequantize());
  passes.addPass(createSimplify());
  passes.addPass(createFoldIndices());
  passes.addPass(createSimplifyAttention());
  passes.addPass(createSeedRandom());
  watch(report::Moment::Simplified);
  passes.addPass(createPushSlices());
  watch(report::Moment::SlicesPushed);

  passes.addPass(createMarkRows({kind, options.skipAllRows}));
  passes.addPass(createDifferentiate());
  watch(report::Moment::Differentiated);
  passes.addPass(createPruneFrozen());
  watch(report::Moment::FrozenPruned);
  passes.addPass(createWidenHalves({kind}));
  passes.addPass(createSimplify({.expandLayers = true}));
  passes.addPass(createCheckTotals());
  passes.addPass(createFoldIntoRoutines({kind}));
  watch(report::Moment::LayersExpanded);
  passes.addPass(createPruneSaved());
  watch(report::Moment::SavesPruned);
  addUpdate(passes, options);
  passes.addPass(createSimplify({.merge = false}));
  passes.addPass(createFoldIntoRoutines({kind}));
  if (options.target.hasTensorCores()) {
    passes.addPass(createAllowTf32());
    passes.addPass(createSplitFactors());
  }

  passes.addPass(createBindEntries());
  watch(report::Moment::Bound);
  // Without a bound to keep, nothing needs to be offloaded.
  PlanOptions bounded = options;
  if (!options.budget && !options.smallest)
    bounded.target.offload = Offload::None;
  bounded.lean |= options.target.shards > 1;
  if (bounded.target.movesTensors())
    passes.addPass(createSendAway({bounded.target.offload, bounded.target.shards}));
  passes.addPass(createPlanEntries(bounded, journal));
  passes.addPass(createVerifyPlan());
}

void addStreaming(mlir::OpPassManager &passes, TargetKind kind, const StreamOptions &options) {
  passes.addPass(createStream(options));
  passes.addPass(createSimplify({.merge = false}));
  passes.addPass(createFoldIntoRoutines({kind}));
}

void addSkipping(mlir::OpPassManager &passes, TargetKind kind) {
  passes.addPass(createSkipRows());
  passes.addPass(createSimplify({.merge = false}));
  passes.addPass(createFoldIntoRoutines({kind}));
}

void addLowering(mlir::OpPassManager &passes, const Target &target, int64_t pieceBytes) {
  if (pieceBytes > 0)
    passes.addPass(createCutState({pieceBytes}));
  passes.addPass(createPackBooleans());
  passes.addPass(createSplitReductions({target.kind}));
  if (target.kind == TargetKind::Cuda)
    passes.addPass(
        createPadProducts({target.room, target.precision == Precision::Tf32, target.capability}));
  passes.addPass(createFormKernels({target.kind, target.threads, target.capability, target.room}));
  passes.addPass(createHoistUpdates());
  if (target.movesTensors())
    passes.addPass(createInsertTransfers());
}

void addPlacement(mlir::OpPassManager &passes, const Target &target, int64_t overlapLimit) {
  passes.addPass(createUnrollLoops());
  passes.addPass(createSplitEntries({target.kind}));
  passes.addPass(createAssignBuffers());
  passes.addPass(createComputeLiveness());
  if (target.movesTensors()) {
    passes.addPass(
        createOverlapTransfers({target.kind, target.threads, target.capability, overlapLimit}));
    passes.addPass(createComputeLiveness());
  }
  passes.addPass(createPackArena({target.kind}));
}

} // namespace berth::pipeline
