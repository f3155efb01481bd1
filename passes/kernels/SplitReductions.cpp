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

/// Into how many parts `axis` can be cut, up to `wanted`.
int64_t partsOf(graph::Reduction op, Size axis, int64_t wanted) {
  int64_t parts = std::clamp<int64_t>(wanted, 1, axis.highest());
  while (axis.isConstant() && !axis.isMultipleOf(parts))
    --parts;
  // Where the axis varies, so does the count of parts, and the last one is filled up with zeros.
  int64_t length = llvm::divideCeilSigned(axis.highest(), parts);
  return axis.ceilDiv(length) * length == axis || op.getCombiner() == "sum" ? parts : 1;
}

void split(graph::Reduction op, int64_t maxParts) {
  graph::ExprBuilder b(op);
  graph::Expr input = b.of(op->getOperand(0));
  Value result = op->getResult(0);
  auto isLong = [&](int64_t axis) { return input.shape()[axis].highest() > 1; };
  Integers reduced = llvm::filter_to_vector(op.getAxes(), isLong);
  if (reduced.empty() || llvm::any_of(llvm::seq(reduced.front()), isLong) ||
      maxElementsOf(input) == 0)
    return;

  // Axes that are too short to give enough parts stay whole, and the next one is cut.
  int64_t wanted = std::min(maxParts, maxElementsOf(input) / maxElementsOf(result) / shortestPart);
  size_t whole = 0;
  int64_t wholeParts = 1;
  auto bound = [&](size_t place) { return input.shape()[reduced[place]].highest(); };
  while (whole + 1 < reduced.size() && 4 * wholeParts * bound(whole) <= wanted)
    wholeParts *= bound(whole++);
  int64_t axis = reduced[whole];
  Size size = input.shape()[axis];
  int64_t parts = partsOf(op, size, wanted / wholeParts);
  if (wholeParts * parts < 4)
    return;
  int64_t length = llvm::divideCeilSigned(size.highest(), parts);
  Size count = parts == 1 ? Size(1) : size.ceilDiv(length);
  Shape shape(input.shape());
  if (parts > 1) {
    input = input.make<graph::PadOp>(Value(input), axis, 0, count * length - size);
    shape[axis] = length;
  }
  shape.insert(shape.begin() + axis, count);

  // Without axes of size 1, there is room for the new one.
  Integers first, second;
  Shape kept;
  for (auto [place, extent] : llvm::enumerate(shape)) {
    auto own = static_cast<int64_t>(place);
    if (extent == 1)
      continue;
    if (llvm::is_contained(op.getAxes(), own <= axis ? own : own - 1))
      (own <= axis ? second : first).push_back(std::ssize(kept));
    kept.push_back(extent);
  }
  graph::Expr partial = b.of(reduceLike(op, input.reshape(kept), first));
  result.replaceAllUsesWith(b.of(reduceLike(op, partial, second)).reshape(shapeOf(result)));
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
