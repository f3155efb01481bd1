// Applies every point of a transformer's frontier, and measures the plan that comes of it.

#include "passes/schedule/Rematerialize.h"

#include "compiler/pipeline/Pipeline.h"
#include "passes/Passes.h"
#include "passes/schedule/CostModel.h"

#include "mlir/Parser/Parser.h"

#include <gtest/gtest.h>

#include <map>

using namespace berth::pipeline;
using namespace berth::schedule;
using namespace mlir;

namespace berth {
namespace {

struct Case {
  Target target;
  /// For the stream pass.
  int64_t pieces, limit;
};

class Frontier : public testing::TestWithParam<Case> {
protected:
  Frontier() : context(MLIRContext::Threading::DISABLED) {
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
  }

  void lower(ModuleOp model) {
    PassManager passes(&context);
    passes.addPass(createGuardIndices());
    passes.addPass(createSimplify());
    passes.addPass(createSeedRandom());
    passes.addPass(createDifferentiate());
    passes.addPass(createPruneFrozen());
    passes.addPass(createSimplify({.expandLayers = true}));
    passes.addPass(createFoldIntoRoutines());
    passes.addPass(createPruneSaved());
    passes.addPass(createAttachOptimizer());
    passes.addPass(createSimplify({.merge = false}));
    passes.addPass(createFoldIntoRoutines());
    passes.addPass(createBindEntries());
    addStreaming(passes, TargetKind::Cpu, {GetParam().pieces, GetParam().limit});
    addLowering(passes, GetParam().target, /*pieceBytes=*/0);
    ASSERT_TRUE(succeeded(passes.run(model)));
  }

  void place(ModuleOp module, bool verify) {
    PassManager passes(&context);
    passes.addPass(createUnrollLoops());
    passes.addPass(createAssignBuffers());
    passes.addPass(createComputeLiveness());
    if (verify) {
      passes.addPass(createPackArena({GetParam().target.kind}));
      passes.addPass(createVerifyPlan());
    }
    ASSERT_TRUE(succeeded(passes.run(module)));
  }

  MLIRContext context;
};

plan::EntryOp entryOf(ModuleOp module) { return *module.getOps<plan::EntryOp>().begin(); }

int64_t flopsOf(plan::LaunchOp launch, SymbolTableCollection &symbols) {
  return symbols.lookupNearestSymbolFrom<plan::KernelOpInterface>(launch, launch.getKernelAttr())
      .getFlops();
}

int64_t forwardFlopsOf(plan::EntryOp entry) {
  SymbolTableCollection symbols;
  Operation *boundary = *entry.getOps<plan::BoundaryOp>().begin();
  int64_t flops = 0;
  for (auto launch : entry.getOps<plan::LaunchOp>())
    if (!launch->hasAttr(plan::redoneAttribute) &&
        (launch->isBeforeInBlock(boundary) || launch->hasAttr(plan::forwardAttribute)))
      flops += flopsOf(launch, symbols);
  return flops;
}

Schedules::Point measure(plan::EntryOp entry, Target target) {
  SymbolTableCollection symbols;
  Schedules::Point point = {0, estimateSeconds(entry, target, symbols), 0};
  for (auto launch : entry.getOps<plan::LaunchOp>())
    if (launch->hasAttr(plan::redoneAttribute))
      point.redoneFlops += flopsOf(launch, symbols);

  std::map<int64_t, int64_t> changes;
  for (auto alloc : entry.getOps<plan::AllocOp>()) {
    auto bytes = static_cast<int64_t>(llvm::alignTo(alloc.getBytes(), target.alignment()));
    changes[alloc.getLiveAttr()[0]] += bytes;
    changes[alloc.getLiveAttr()[1]] -= bytes;
  }
  int64_t live = 0;
  for (auto [launch, change] : changes)
    point.peakBytes = std::max(point.peakBytes, live += change);
  return point;
}

TEST_P(Frontier, EachPointIsThePlanThatItPromises) {
  auto [target, pieces, limit] = GetParam();
  auto model = parseSourceFile<ModuleOp>(BERTH_EXAMPLE_MODEL, &context);
  ASSERT_TRUE(model);
  ASSERT_NO_FATAL_FAILURE(lower(*model));
  bool hasLoops = !entryOf(*model).getOps<plan::LoopOp>().empty();
  ASSERT_EQ(hasLoops, pieces > 1 || limit > 0);

  Schedules schedules(entryOf(*model), target);
  ArrayRef<Schedules::Point> points = schedules.frontier();
  ASSERT_GT(points.size(), 1);
  for (auto [number, promised] : llvm::enumerate(points)) {
    SCOPED_TRACE(number);
    OwningOpRef<ModuleOp> module = model->clone();
    schedules.apply(number, entryOf(*module));
    ASSERT_NO_FATAL_FAILURE(place(*module, /*verify=*/number + 1 == points.size()));
    Schedules::Point real = measure(entryOf(*module), target);
    EXPECT_EQ(forwardFlopsOf(entryOf(*module)), schedules.forwardFlops());
    EXPECT_EQ(real.redoneFlops, promised.redoneFlops);
    // Unrolling drops what only another iteration would read, and makes accumulators later.
    EXPECT_LE(real.peakBytes, promised.peakBytes);
    EXPECT_GE(real.peakBytes, hasLoops ? promised.peakBytes * 98 / 100 : promised.peakBytes);
    EXPECT_NEAR(real.seconds / promised.seconds, 1, hasLoops ? 0.02 : 1e-4);
  }
}

TEST_P(Frontier, ItsFreePartRedoesNothingAndIsAsSmall) {
  auto model = parseSourceFile<ModuleOp>(BERTH_EXAMPLE_MODEL, &context);
  ASSERT_TRUE(model);
  ASSERT_NO_FATAL_FAILURE(lower(*model));
  Schedules all(entryOf(*model), GetParam().target);
  Schedules free(entryOf(*model), GetParam().target, Reach::Free);
  int64_t unavoidable = all.frontier().front().redoneFlops;
  for (const Schedules::Point &point : free.frontier())
    EXPECT_EQ(point.redoneFlops, unavoidable);
  for (const Schedules::Point &point : all.frontier())
    if (point.redoneFlops == unavoidable)
      EXPECT_LE(free.frontier().back().peakBytes, point.peakBytes * 102 / 100);
}

INSTANTIATE_TEST_SUITE_P(Transformer, Frontier,
                         testing::Values(Case{{TargetKind::Cpu, 2}, 1, 0},
                                         Case{{TargetKind::Cuda}, 1, 0},
                                         Case{{TargetKind::Cpu, 1}, 3, 0},
                                         Case{{TargetKind::Cpu, 1}, 1, 20'000}));

} // namespace
} // namespace berth
