// The CUDA emitter's decisions: tile shapes, packs, index widths and aliasing. The numbers that its
// kernels compute are compared with PyTorch's in test/python.

#include "compiler/emit/FusedEmitter.h"

#include "compiler/pipeline/Pipeline.h"

#include "mlir/Parser/Parser.h"
#include "llvm/Support/FormatVariadic.h"

#include <gmock/gmock.h>

using namespace berth::emit;
using namespace berth::pipeline;

namespace berth {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

std::string emit(const std::string &ir) {
  mlir::DialectRegistry registry;
  registerDialects(registry);
  mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
  auto module = mlir::parseSourceString<mlir::ModuleOp>(ir, &context);
  std::string source;
  llvm::raw_string_ostream out(source);
  if (module)
    emitCudaFused(*module->getOps<plan::FusedOp>().begin(), "k", out);
  return source;
}

std::string emitSum(int64_t rows, int64_t lanes, int64_t rowStride, int64_t laneStride) {
  return emit(llvm::formatv(R"(
    plan.fused @k : (tensor<{0}x{1}xf32>) -> tensor<{0}xf32> rows [{0}] lanes [{1}] {{
      %x = plan.load 0 by [{2}, {3}] at 0 : f32
      %sum = plan.reduce sum %x : f32
      plan.store %sum to 0 by [1, 0] : f32
    })",
                            rows, lanes, rowStride, laneStride));
}

std::string emitRowSum(int64_t rows, int64_t lanes) { return emitSum(rows, lanes, lanes, 1); }

TEST(CudaFusedEmitter, LongerRowsGetMoreThreads) {
  EXPECT_THAT(emitRowSum(65536, 32), HasSubstr("Tile<32, 8>"));
  EXPECT_THAT(emitRowSum(4096, 768), HasSubstr("Tile<8, 32>"));
  EXPECT_THAT(emitRowSum(4096, 50257), HasSubstr("Tile<1, 512>"));
}

TEST(CudaFusedEmitter, FewRowsGetMoreThreads) {
  EXPECT_THAT(emitRowSum(64, 768), HasSubstr("Tile<1, 256>"));
}

TEST(CudaFusedEmitter, ColumnsLieSideBySide) {
  EXPECT_THAT(emitSum(768, 4096, 1, 768),
              AllOf(HasSubstr("Tile<8, 64, berth::cuda::Adjacent::Rows>"), HasSubstr("loadPack"),
                    HasSubstr("storePack")));
}

TEST(CudaFusedEmitter, RowsAreReadInPacksOnlyIfEachStartsOne) {
  EXPECT_THAT(emitRowSum(64, 768), HasSubstr("loadPack"));
  EXPECT_THAT(emitRowSum(64, 770), Not(HasSubstr("Pack")));
  EXPECT_THAT(emitSum(64, 768, 770, 1), Not(HasSubstr("Pack")));
}

/// Copies [64, 32] elements, of which `load` reads one from operand 0.
std::string emitCopy(llvm::StringRef load) {
  return emit(llvm::formatv(R"(
    plan.fused @k : (tensor<4096xf32>, tensor<64xi64>) -> tensor<64x32xf32> rows [64, 32] lanes [] {{
      %id = plan.load 1 by [1, 0] at 0 : i64
      %row = plan.index by [1, 0] at 0
      %column = plan.index by [0, 1] at 0
      %width = arith.constant 32 : i64
      %start = arith.muli %id, %width : i64
      %moving = arith.muli %column, %width : i64
      %upper = arith.cmpi slt, %row, %id : i64
      %left = arith.cmpi slt, %column, %id : i64
      %x = plan.load 0 {0} : f32
      plan.store %x to 0 by [32, 1] : f32
    })",
                            load));
}

TEST(CudaFusedEmitter, ALoadMovesAPackOnlyIfThatIsAlignedAndWantedWhole) {
  for (const char *load :
       {"by [32, 1] at 8", "by [0, 1] at 0 plus %start", "by [32, 1] at 0 if %upper"})
    EXPECT_THAT(emitCopy(load), HasSubstr("loadPack")) << load;
  for (const char *load : {"by [32, 1] at 2", "by [32, 2] at 0", "by [0, 1] at 0 plus %id",
                           "by [0, 1] at 0 plus %moving", "by [32, 1] at 0 if %left"})
    EXPECT_THAT(emitCopy(load), AllOf(Not(HasSubstr("loadPack")), HasSubstr("storePack"))) << load;
}

// A warp has 8 rows of 4 packs: 32 bytes of each column that it reads.
TEST(CudaFusedEmitter, ATransposeGoesInPatches) {
  EXPECT_THAT(emitCopy("by [1, 64] at 0"),
              AllOf(HasSubstr("i0 = row / 64 * 8 + row / 4 % 8;"),
                    HasSubstr("i1 = row / 32 % 2 * 16 + row % 4 * 4;")));
}

TEST(CudaFusedEmitter, IndicesWidenWhenAnAddressOrACounterNeedsIt) {
  EXPECT_THAT(emitRowSum(65536, 32768), Not(HasSubstr("int64_t")));
  EXPECT_THAT(emitRowSum(65536, 32769), Not(HasSubstr("int32_t")));
  EXPECT_THAT(emitRowSum(1, INT32_MAX), Not(HasSubstr("int32_t")));
}

TEST(CudaFusedEmitter, OnlyPointersThatCannotAliasAreRestricted) {
  EXPECT_THAT(emit(R"(
    plan.fused @k : (tensor<4x8xf32>, tensor<8xf32>) -> tensor<4x8xf32> rows [4, 8] lanes [] {
      %x = plan.load 0 by [8, 1] at 0 : f32
      %bias = plan.load 1 by [0, 1] at 0 : f32
      %sum = arith.addf %x, %bias : f32
      plan.store %sum to 0 by [8, 1] : f32
    })"),
              AllOf(HasSubstr("float *in0, const float *__restrict__ in1, float *out0"),
                    HasSubstr("if (record->raised")));
}

} // namespace
} // namespace berth
