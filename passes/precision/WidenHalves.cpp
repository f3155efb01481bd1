// WidenHalves: moves sums, norms and functions of bf16 and f16 to f32, and rounds their results.
//
//   %y = graph.softmax %x        ->      %wide = graph.cast %x to f32
//                                        %soft = graph.softmax %wide
//                                        %y = graph.cast %soft to bf16
//
// Ensures: what is left in 16 bits moves elements, rounds once, or is a product that sums in f32.
//   The casts fuse with their neighbours, so the wide values are stored only for a routine.
//   Only a GPU's convolutions give halves. The CPU's give f32, and get their factors back in 16
//   bits from fold-into-routines.
// Order: before composites are expanded and before differentiation, so that neither rounds the
//   steps within an op; and again after differentiation, which adds sums of its own.

#define GEN_PASS_DEF_WIDENHALVES
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Window.h"
#include "passes/Passes.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::precision {
namespace {

/// Whether the op, or its derivative, takes several steps of arithmetic for an element.
bool takesSeveralSteps(Operation *op) {
  if (isa<graph::Composite, graph::Reduction, graph::Routine>(op))
    return !op->hasTrait<graph::KeepsHalves>();
  auto pointwise = dyn_cast<graph::Pointwise>(op);
  return pointwise && op->hasTrait<graph::Broadcasting>() && pointwise.getElementCost() > 1;
}

void widen(Operation *op) {
  graph::ExprBuilder b(op);
  auto operands = llvm::map_to_vector(
      op->getOperands(), [&](Value x) -> Value { return b.of(x).cast(accumulatorOf(x)); });
  auto types = llvm::map_to_vector(
      op->getResults(), [](Value x) -> Type { return typeOf(x).clone(accumulatorOf(x)); });
  Operation *wide = clone(b, op, types, operands);
  for (auto [result, exact] : llvm::zip_equal(op->getResults(), wide->getResults()))
    result.replaceAllUsesWith(b.of(exact).cast(getElementTypeOrSelf(result)));
  op->erase();
}

struct WidenHalves : impl::WidenHalvesBase<WidenHalves> {
  using WidenHalvesBase::WidenHalvesBase;

  void transform() override {
    getOperation().walk([&](Operation *op) {
      if (llvm::any_of(op->getOperands(), isHalf) && takesSeveralSteps(op) &&
          !(target == TargetKind::Cuda && graph::isConvolution(op)))
        widen(op);
    });
  }
};

} // namespace
} // namespace berth::precision
