// AllowTf32: lets f32 products of what 16-bit products have rounded use a GPU's tensor cores.
//
// Expects: layers expanded, and no loops yet.
// Ensures: an f32 graph.gemm is marked `tf32` if a factor comes from the result of a 16-bit
// product,
//   unless it is `exact`. Those are the adapters of a 16-bit model. Their inputs have been rounded
//   to 8 or 11 bits of mantissa already, and TF32 keeps 11. A product of anything else,
//   such as the table of angles for rotary positions, stays in f32.

#define GEN_PASS_DEF_ALLOWTF32
#include "passes/Passes.h"

#include "dialects/graph/GraphOps.h"

using namespace mlir;

namespace berth::precision {
namespace {

bool isHalfProduct(Operation &op) {
  auto routine = dyn_cast<graph::Routine>(op);
  return routine && isHalf(op.getOperand(0)) && routine.getRoutineCall().flops > 0;
}

struct AllowTf32 : impl::AllowTf32Base<AllowTf32> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      DenseSet<Value> rounded;
      auto isRounded = [&](Value x) {
        return rounded.contains(x) && isa<FloatType>(getElementTypeOrSelf(x));
      };
      for (Operation &op : entry.front()) {
        if (isHalfProduct(op) || llvm::any_of(op.getOperands(), isRounded))
          rounded.insert_range(op.getResults());
        if (auto gemm = dyn_cast<graph::GemmOp>(op); gemm && !isHalf(gemm.getLhs()))
          gemm.setTf32(!gemm.getExact() && (isRounded(gemm.getLhs()) || isRounded(gemm.getRhs())));
      }
    }
  }
};

} // namespace
} // namespace berth::precision
