#include "passes/kernels/Layout.h"

#include "passes/kernels/LoopSpace.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace berth::kernels {

using graph::Index;

AxisOrder rowMajor(int64_t rank) { return AxisOrder(llvm::to_vector(llvm::seq(rank))); }

AxisOrder orderByStrides(ArrayRef<Size> strides) {
  AxisOrder order = rowMajor(std::ssize(strides));
  auto places = llvm::filter_to_vector(order, [&](int64_t axis) { return strides[axis] != 0; });
  auto sorted = places;
  std::ranges::sort(sorted, {}, [&](int64_t axis) {
    return std::pair(std::min(strides[axis].lowest(), -strides[axis].highest()), axis);
  });
  for (auto [place, axis] : llvm::zip_equal(places, sorted))
    order[place] = axis;
  return order;
}

TensorType storedType(Value value, const AxisOrder &order) {
  return typeOf(value).clone(applyPermutation(shapeOf(value), order));
}

Index addressOf(ArrayRef<Index> position, ArrayRef<Size> shape, const AxisOrder &order) {
  return graph::linearize(applyPermutation(position, order), applyPermutation(shape, order));
}

bool StridedView::allows(graph::Access access) const {
  auto holdsRows = [&](size_t across, size_t along) {
    return (sizes[along] == 1 || strides[along] == 1) &&
           (sizes[across] == 1 || sizes[along].isSurelyAtMost(strides[across]));
  };
  size_t last = sizes.size() - 1;
  switch (access) {
  case graph::Access::Strided:
    return true;
  case graph::Access::Matrices:
    return holdsRows(last - 1, last) || holdsRows(last, last - 1);
  case graph::Access::Rows:
    return holdsRows(last - 1, last);
  case graph::Access::RowMajor:
    return strides == stridesOf(sizes);
  }
  llvm_unreachable("unknown access");
}

StridedView wholeView(ArrayRef<Size> shape, const AxisOrder &order) {
  Shape strides = stridesOf(applyPermutation(shape, order));
  return {0, Shape(shape), Shape(applyPermutation(strides, invertPermutationVector(order)))};
}

namespace {

/// Follows a chain of views from a position that has a loop for each axis.
class ViewWalk : graph::IndexAlgebra {
public:
  ViewWalk(Value value, ArrayRef<Size> shape) : space(shape), root(value) {
    for (unsigned axis = 0; axis < shape.size(); ++axis)
      position.push_back(Index::counter(axis));
    position = graph::unbroadcast(position, shapeOf(value));
    for (; auto view = root.getDefiningOp<graph::ViewLike>(); root = view->getOperand(0))
      position = view.getSourcePosition(*this, position);
  }

  LoopSpace space;
  Value root;
  graph::Position position;
  bool linear = true;

private:
  Division divide(const Index &index, Size divisor) override {
    Division division = space.divide(index, divisor);
    linear &= space.range(division.remainder).highest.isSurelyBelow(divisor);
    return division;
  }
};

} // namespace

std::optional<StridedView> stridedView(Value value, ArrayRef<Size> shape, const AxisOrder &order) {
  ViewWalk walk(value, shape);
  if (!walk.linear)
    return std::nullopt;
  Index address = walk.space.normalize(addressOf(walk.position, shapeOf(walk.root), order));
  StridedView view = {address.offset, Shape(shape), Shape(shape.size())};
  // An axis of size 1 continues the one inside it, so that equal views compare equal.
  Size next = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    SmallVector<unsigned> parts = walk.space.parts(axis);
    next = view.strides[axis] = parts.empty() ? next : LoopSpace::stride(address, parts.back());
    for (unsigned part : llvm::reverse(parts)) {
      if (next.lowest() < 0 || LoopSpace::stride(address, part) != next)
        return std::nullopt;
      next *= walk.space.size(part);
    }
  }
  return view;
}

std::optional<StridedView> routineView(const graph::RoutineOperand &operand,
                                       const AxisOrder &order) {
  Value value = operand.use->get();
  auto view = stridedView(value, operand.shape ? *operand.shape : shapeOf(value), order);
  return view && view->allows(operand.access) ? view : std::nullopt;
}

AxisOrder orderSeenThrough(Value value) {
  ViewWalk walk(value, shapeOf(value));
  Index visit;
  for (auto [axis, size] : llvm::enumerate(shapeOf(value)))
    visit = visit * size + Index::counter(axis);
  visit = walk.space.normalize(visit);

  Shape paces;
  for (const Index &index : walk.position) {
    int64_t pace = 0;
    Index normalized = walk.space.normalize(index);
    for (auto [loop, stride] : llvm::enumerate(normalized.strides))
      if (stride != 0)
        pace = std::max(pace, LoopSpace::stride(visit, loop).highest());
    paces.push_back(pace);
  }
  return orderByStrides(paces);
}

} // namespace berth::kernels
