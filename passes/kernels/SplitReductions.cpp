// SplitReductions: reduces over a leading axis in two stages.
//
// A fused kernel shares out rows, never lanes, so a reduction with few results would leave most
// threads idle; and adding long columns one element after another loses digits. The first stage
// leaves the outer part of the axis unreduced. The split depends only on shapes and the target, so
// results keep their bits at any number of threads.
//
// A reduction along trailing axes stays whole, so that its row's other work can fuse with it.

#define GEN_PASS_DEF_SPLITREDUCTIONS
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::kernels {
namespace {

/// Each part keeps at least this many elements to combine.
constexpr int64_t shortestPart = 128;

Value reduceLike(graph::Reduction op, graph::Expr input, ArrayRef<int64_t> axes) {
  Shape shape(input.shape());
  for (int64_t axis : axes)
    shape[axis] = 1;
  ImplicitLocOpBuilder &b = input.getBuilder();
  NamedAttribute attributes[] = {{"axes", b.getDenseI64ArrayAttr(axes)}, {"keep", b.getUnitAttr()}};
  return b
      .create(b.getLoc(), op->getName().getIdentifier(), Value(input), input.type().clone(shape),
              attributes)
      ->getResult(0);
}

void split(graph::Reduction op, int64_t maxParts) {
  graph::ExprBuilder b(op);
  graph::Expr input = b.of(op->getOperand(0));
  Value result = op->getResult(0);
  int64_t leading =
      llvm::find_if(input.shape(), [](Size n) { return n.highest() > 1; }) - input.shape().begin();
  if (!llvm::is_contained(op.getAxes(), leading) || maxElementsOf(input) == 0)
    return;
  Size size = input.shape()[leading];
  int64_t parts = std::min(maxParts, maxElementsOf(input) / maxElementsOf(result) / shortestPart);
  while (parts > 1 && size.isConstant() && !size.isMultipleOf(parts))
    --parts;
  parts = std::min(parts, size.highest());
  // Where the axis varies, so does the count of parts, and the last one is filled up with zeros.
  int64_t length = llvm::divideCeilSigned(size.highest(), std::max<int64_t>(parts, 1));
  Size count = size.ceilDiv(length);
  if (parts < 4 || (count * length != size && op.getCombiner() != "sum"))
    return;
  input = input.make<graph::PadOp>(Value(input), leading, 0, count * length - size);

  Shape shape(input.shape());
  shape[leading] = length;
  shape.insert(shape.begin() + leading, count);
  int64_t skipped = llvm::find_if(shape, [](Size n) { return n != 1; }) - shape.begin();
  shape.erase(shape.begin(), shape.begin() + skipped);
  Integers axes;
  for (int64_t axis : op.getAxes())
    if (axis >= skipped)
      axes.push_back(axis - skipped + (axis < leading ? 0 : 1));
  graph::Expr partial = b.of(reduceLike(op, input.reshape(shape), axes));
  result.replaceAllUsesWith(
      b.of(reduceLike(op, partial, leading - skipped)).reshape(shapeOf(result)));
  op.erase();
}

struct SplitReductions : impl::SplitReductionsBase<SplitReductions> {
  using SplitReductionsBase::SplitReductionsBase;

  void transform() override {
    int64_t maxParts = target == TargetKind::Cuda ? 512 : 32;
    getOperation().walk([&](graph::Reduction op) { split(op, maxParts); });
  }
};

} // namespace
} // namespace berth::kernels
