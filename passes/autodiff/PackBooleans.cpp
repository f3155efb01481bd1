// PackBooleans: saves booleans eight to a byte.
//
// Ensures: a ReLU or a mask costs one bit for each element between forward and backward. Each use
//   unpacks for itself, so that the booleans are never stored.
// Order: after stream, since packing mixes the positions along an axis.

#define GEN_PASS_DEF_PACKBOOLEANS
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/PackedBits.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

bool isStoredAnyway(Value value) {
  return isa<BlockArgument>(viewed(value)) || viewed(value).getDefiningOp<plan::ReadOp>();
}

struct PackBooleans : impl::PackBooleansBase<PackBooleans> {
  void transform() override {
    SmallVector<graph::SaveOp> saves;
    getOperation().walk([&](graph::SaveOp save) {
      if (isWorthPacking(save) && !isStoredAnyway(save.getInput()))
        saves.push_back(save);
    });
    for (graph::SaveOp save : saves) {
      graph::ExprBuilder b(save);
      Value bytes = graph::SaveOp::create(b, Value(packBits(b.of(save.getInput()))));
      for (OpOperand &use : llvm::make_early_inc_range(save->getUses())) {
        b.setInsertionPoint(use.getOwner());
        use.set(unpackBits(b.of(bytes), shapeOf(save)));
      }
      save.erase();
    }
  }
};

} // namespace
} // namespace berth::autodiff
