// Tests what the cost model must know to rank plans, and none of its constants.

#include "passes/schedule/CostModel.h"

#include "compiler/pipeline/Pipeline.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <gtest/gtest.h>

using namespace berth::pipeline;
using namespace berth::schedule;

namespace berth {
namespace {

constexpr Target cpu = {TargetKind::Cpu, 2};
constexpr Target gpu = {TargetKind::Cuda};

/// Of the last op in the module.
double secondsOf(const std::string &text, Target target) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(text, &context);
  mlir::SymbolTableCollection symbols;
  return module ? estimateSeconds(&module->getBody()->back(), target, symbols) : NAN;
}

std::string matmul(int64_t rows, int64_t depth, int64_t columns) {
  return llvm::formatv(R"(
      plan.routine @k : (tensor<{0}x{1}xf32>, tensor<{1}x{2}xf32>) -> tensor<{0}x{2}xf32>
          calls "matmul" with "Matmul" []
          views [#plan.view<[{0}, {1}] by [{1}, 1] at 0>, #plan.view<[{1}, {2}] by [{2}, 1] at 0>,
                 f32, #plan.view<[{0}, {2}] by [{2}, 1] at 0>] as matmul {{flops = {3}})",
                       rows, depth, columns, 2 * rows * depth * columns);
}

/// How much longer 2048 rows take in pieces than at once.
double slowdown(int64_t pieces, Target target) {
  return static_cast<double>(pieces) * secondsOf(matmul(2048 / pieces, 768, 768), target) /
         secondsOf(matmul(2048, 768, 768), target);
}

TEST(CostModel, SmallPiecesStarveAGpuLongBeforeTheySlowACpu) {
  EXPECT_LT(slowdown(4, cpu), 1.1);
  EXPECT_GT(slowdown(4, gpu), 1.25);
  EXPECT_LT(slowdown(16, cpu), 1.3);
  EXPECT_GT(slowdown(16, gpu), 2);
}

TEST(CostModel, FewRowsPayForTheWholeWeight) { EXPECT_GT(slowdown(256, cpu), 2); }

TEST(CostModel, ThreadsSplitTheResultButNotTheSum) {
  auto speedup = [](const std::string &kernel) {
    return secondsOf(kernel, {TargetKind::Cpu, 1}) / secondsOf(kernel, {TargetKind::Cpu, 4});
  };
  EXPECT_NEAR(speedup(matmul(1024, 1024, 1024)), 4, 0.1);
  EXPECT_EQ(speedup(matmul(8, 1 << 20, 8)), 1);
}

TEST(CostModel, AnUnknownRoutineCostsItsFlopsAndBytes) {
  auto routine = [](int64_t elements, int64_t flops) -> std::string {
    return llvm::formatv(R"(plan.routine @k : () -> tensor<{0}xf32> calls "new" with "New" []
                                views [#plan.view<[{0}] by [1] at 0>] {{flops = {1}})",
                         elements, flops);
  };
  for (Target target : {cpu, gpu}) {
    double plain = secondsOf(routine(1 << 20, 0), target);
    EXPECT_GT(secondsOf(routine(1 << 20, 1 << 30), target), 4 * plain);
    EXPECT_GT(secondsOf(routine(1 << 26, 0), target), 4 * plain);
  }
}

TEST(CostModel, ALoopCostsItsBodyForEachIteration) {
  std::string kernel = R"(
      !v = tensor<4096xf32>
      plan.binding @x input : !v
      plan.fused @k : (!v) -> !v rows [4096] lanes [] {
        %x = plan.load 0 by [1] at 0 : f32
        plan.store %x to 0 by [1] : f32
      })";
  std::string entry = R"(
      plan.entry @entry train {
        %x = plan.read @x : !v
        %y = plan.launch @k(%x) : (!v) -> !v
        %z = plan.loop 5 (%y) : !v {
        ^bb0(%carried: !v):
          %next = plan.launch @k(%carried) : (!v) -> !v
          plan.yield %next : !v
        }
        plan.return
      })";
  for (Target target : {cpu, gpu})
    EXPECT_DOUBLE_EQ(secondsOf(kernel + entry, target), 6 * secondsOf(kernel, target));
}

} // namespace
} // namespace berth
