// Measures and emits a plan that is written by hand, so that each number can be derived.

#include "compiler/report/MemoryReport.h"

#include "compiler/emit/TableEmitter.h"
#include "compiler/pipeline/Pipeline.h"

#include "mlir/Parser/Parser.h"

#include <gmock/gmock.h>

using namespace berth::emit;
using namespace berth::pipeline;
using namespace berth::report;

using testing::HasSubstr;

namespace berth {
namespace {

constexpr const char *planText = R"(
!v = tensor<32xf32>
plan.binding @w trainable : !v
plan.binding @loss output : tensor<f32>
plan.binding @block saved : tensor<256xi8>
plan.routine @k : (!v) -> !v calls "cumsum" with "Cumsum" [["axis", 0]]
    views [#plan.view<[32] by [1] at 0>, #plan.view<[32] by [1] at 0>] {flops = 100}

plan.entry @forward forward attributes {arena_bytes = 0} {
  %w = plan.read @w : !v
  %home = plan.bound @block at 128
  %y = plan.launch @k(%w) into (%home) : (!v) -> !v
  plan.write @block at 128, %y : !v
  plan.return
}

plan.entry @backward backward attributes {arena_bytes = 128} {
  %y = plan.read @block at 128 : !v
  %a = plan.alloc 128 live [0, 1] at 0
  %z = plan.launch @k(%y) into (%a) : (!v) -> !v
  plan.return
}

plan.entry @train train attributes {arena_bytes = 448} {
  %w = plan.read @w : !v
  %a = plan.alloc 128 live [0, 3] at 0
  %b = plan.alloc 128 live [1, 2] at 128
  %c = plan.alloc 128 live [2, 3] at 128
  %scratch = plan.alloc 64 live [2, 3] at 384
  %x = plan.launch @k(%w) into (%a) : (!v) -> !v loc("first"("model.py":3:1))
  %y = plan.launch @k(%x) into (%b) : (!v) -> !v
  plan.boundary
  %z = plan.launch @k(%x) into (%c) using %scratch {plan.redone} : (!v) -> !v
  plan.return
}
)";

class HandWrittenPlan : public testing::Test {
protected:
  void SetUp() override {
    mlir::DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    module = mlir::parseSourceString<mlir::ModuleOp>(planText, {&context, false});
    ASSERT_TRUE(module);
    report = measureMemory(*module, Target());
  }

  int64_t bytesOf(MemoryKind kind) const { return report.bytesByKind()[static_cast<size_t>(kind)]; }

  mlir::MLIRContext context;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  MemoryReport report;
};

TEST_F(HandWrittenPlan, EntriesShareTheLargestArena) {
  EXPECT_EQ(report.totalBytes(), 128 + 64 + 256 + 448);
  EXPECT_EQ(report.persistentBytes, 128);
  EXPECT_EQ(report.mainEntry().name, "train");
}

TEST_F(HandWrittenPlan, EveryByteHasAKind) {
  EXPECT_EQ(bytesOf(MemoryKind::Saved), 256 + 128);
  EXPECT_EQ(bytesOf(MemoryKind::Temporary), 128);
  EXPECT_EQ(bytesOf(MemoryKind::Workspace), 64);
  EXPECT_EQ(bytesOf(MemoryKind::Padding), 60 + 128); // After the loss, and below the workspace.
}

TEST_F(HandWrittenPlan, ThePeakNamesWhatIsLive) {
  const PeakReport &peak = report.mainEntry().peak;
  EXPECT_EQ(peak.launch, 2);
  EXPECT_EQ(peak.liveBytes, 320);
  EXPECT_TRUE(peak.inBackward);
  EXPECT_EQ(peak.tensors.front().origin.module, "first");
}

TEST_F(HandWrittenPlan, CountsWhatIsSavedAndRedone) {
  EXPECT_EQ(report.mainEntry().savedBytes, 128);
  EXPECT_EQ(report.mainEntry().flops, 300);
  EXPECT_EQ(report.mainEntry().extraFlops, 0.5);
  EXPECT_EQ(report.entries[0].savedBytes, 256);
  EXPECT_TRUE(report.entries[1].peak.inBackward);
}

TEST_F(HandWrittenPlan, TablesReachTheSavedBlockFromBothEntries) {
  std::string text;
  llvm::raw_string_ostream out(text);
  emitTables(*module, report, ProjectOptions(), out);
  EXPECT_THAT(text, HasSubstr("/* 0 */ {0, 0}, {2, 128},"));
  EXPECT_THAT(text, HasSubstr("writes0[] = {2};"));
  EXPECT_THAT(text, HasSubstr("/* 0 */ {2, 128}, {arena, 0},"));
  EXPECT_THAT(text, HasSubstr("reads1[] = {2};"));
  EXPECT_THAT(text, HasSubstr(".arenaBytes = 448,"));
}

} // namespace
} // namespace berth
