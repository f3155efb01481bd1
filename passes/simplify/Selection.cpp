#include "passes/simplify/Selection.h"

#include "dialects/graph/Formulas.h"
#include "passes/Rewriting.h"

using namespace mlir;

namespace berth::simplify {

using graph::Expr;

namespace {

Size strideOf(ArrayRef<Size> shape, int64_t axis) {
  return llvm::product_of(shape.drop_front(axis + 1));
}

/// Elements `first` up to `stop` of each block, in the widest rows, which involve the fewest axes.
Selection contiguous(Size block, Size first, Size stop) {
  Size width = gcd(block, gcd(first, stop));
  return {block / width, width, (stop - first) / width, first / width};
}

std::optional<Selection> takenBySlice(graph::SliceOp op) {
  Size rows = shapeOf(op.getInput())[op.getAxis()];
  Size width = strideOf(shapeOf(op.getInput()), op.getAxis());
  Size count = op.getType().getDimSize(op.getAxis());
  Size start = op.getStart();
  if (count == 1 || op.getStep() == 1)
    return contiguous(rows * width, start * width, (start + count) * width);
  // Every n-th row, from end to end, is one row of each n.
  if (count * op.getStep() == rows)
    return Selection{op.getStep(), width, 1, start};
  // Such a slice is built again to stop just after its last row, so it must have one.
  if (count.lowest() == 0)
    return std::nullopt;
  return Selection{rows, width, count, start, op.getStep()};
}

/// Indices may differ along the axes just before the gathered one, as when each sample has its own.
std::optional<Selection> takenByGather(graph::GatherOp op) {
  ArrayRef<Size> shape = shapeOf(op.getInput());
  int64_t axis = op.getAxis();
  Value indices = op.getIndices();
  if (auto broadcast = indices.getDefiningOp<graph::BroadcastOp>())
    indices = broadcast.getInput();
  Shape own(shape.size() - rankOf(indices), 1);
  llvm::append_range(own, shapeOf(indices));

  int64_t first = 0;
  while (first < axis && own[first] == 1)
    ++first;
  ArrayRef<Size> grouping = shape.slice(first, axis - first);
  Shape expected(shape);
  expected[axis] = own[axis];
  if (ArrayRef(own).slice(first, axis - first) != grouping || strideOf(own, axis) != 1 ||
      op.getType().getShape() != ArrayRef(expected))
    return std::nullopt;
  Size groups = llvm::product_of(grouping);
  return Selection{.rows = groups * shape[axis],
                   .width = strideOf(shape, axis),
                   .count = elementsOf(indices),
                   .indices = reshaped(indices),
                   .groups = groups};
}

std::optional<Selection> ifPartial(std::optional<Selection> selection) {
  return selection && selection->rows != 1 && selection->count != selection->rows &&
                 selection->count.highest() <= selection->rows.highest()
             ? selection
             : std::nullopt;
}

/// Not every axis may vary, or be empty: the filters of a convolution may not.
bool acceptsRows(Operation *op, ArrayRef<std::optional<Selection>> rows) {
  auto inferring = dyn_cast<InferTypeOpInterface>(op);
  Block operands;
  for (auto [operand, part] : llvm::zip_first(op->getOperands(), rows))
    operands.addArgument(part ? typeOf(operand).clone(part->shapeIn(shapeOf(operand)))
                              : typeOf(operand),
                         op->getLoc());
  SmallVector<Type> results;
  return !inferring || succeeded(inferring.inferReturnTypes(
                           op->getContext(), std::nullopt, operands.getArguments(),
                           op->getRawDictionaryAttrs(), op->getPropertiesStorage(), {}, results));
}

} // namespace

std::optional<Selection> Selection::takenBy(Operation *op) {
  if (!isa<graph::SliceOp, graph::GatherOp>(op) || maxElementsOf(op->getResult(0)) == 0)
    return std::nullopt;
  if (auto slice = dyn_cast<graph::SliceOp>(op))
    return ifPartial(takenBySlice(slice));
  return ifPartial(takenByGather(cast<graph::GatherOp>(op)));
}

std::optional<Selection> Selection::unite(const Selection &other) const {
  if (*this == other)
    return *this;
  if (indices || other.indices || step != 1 || other.step != 1 ||
      rows * width != other.rows * other.width)
    return std::nullopt;
  Size first = start * width, otherFirst = other.start * other.width;
  Size stop = (start + count) * width, otherStop = (other.start + other.count) * other.width;
  if (!first.isSurelyAtMost(otherFirst))
    std::swap(first, otherFirst);
  if (!otherStop.isSurelyAtMost(stop))
    std::swap(stop, otherStop);
  if (!first.isSurelyAtMost(otherFirst) || !otherStop.isSurelyAtMost(stop))
    return std::nullopt;
  return ifPartial(contiguous(rows * width, first, stop));
}

Selection Selection::within(const Selection &united) const {
  Size first = start * width - united.start * united.width;
  return contiguous(united.count * united.width, first, first + count * width);
}

Integers Selection::axesIn(ArrayRef<Size> shape) const {
  // From the last axis that is made of whole blocks, to the first whose stride divides a row.
  int64_t axis = std::ssize(shape) - 1;
  while (!strideOf(shape, axis - 1).isMultipleOf(rows * width))
    --axis;
  Integers axes = {axis};
  while (!width.isMultipleOf(strideOf(shape, axis)))
    if (shape[++axis] != 1)
      axes.push_back(axis);
  return axes;
}

std::optional<SmallVector<std::optional<Selection>, 3>> Selection::through(Operation *op,
                                                                           unsigned tensor) const {
  SmallVector<Value> tensors(op->getOperands());
  llvm::append_range(tensors, op->getResults());
  SmallVector<std::optional<Selection>, 3> all(tensors.size(), *this);
  if (isa<graph::ReshapeOp>(op))
    return all;
  auto described = dyn_cast<graph::HasAxes>(op);
  if (!described)
    return std::nullopt;

  using graph::AxisSignature;
  AxisSignature signature = described.getAxisSignature();
  Integers axes = axesIn(shapeOf(tensors[tensor]));
  SmallVector<AxisSignature::Axis> factors;
  for (int64_t axis : axes) {
    if (signature.undivided({tensor, axis}) != 1)
      return std::nullopt;
    factors.push_back(signature.tensor(tensor)[axis]);
  }
  Size run = width / stridesOf(shapeOf(tensors[tensor]))[axes.back()];
  auto isInvolved = [&](AxisSignature::Factor factor) {
    return llvm::any_of(factors, [&](auto &axis) { return llvm::is_contained(axis, factor); });
  };

  for (unsigned number = 0; number < tensors.size(); ++number) {
    ArrayRef<Size> shape = shapeOf(tensors[number]);
    ArrayRef<AxisSignature::Axis> own = signature.tensor(number);
    const auto *first =
        llvm::find_if(own, [&](auto &axis) { return llvm::any_of(axis, isInvolved); });
    if (first == own.end()) {
      all[number].reset();
      continue;
    }
    // It must have all of the axes, whole and side by side.
    int64_t axis = first - own.begin();
    for (const AxisSignature::Axis &expected : factors) {
      while (axis < std::ssize(shape) && shape[axis] == 1)
        ++axis;
      if (axis == std::ssize(shape) || own[axis] != expected ||
          signature.undivided({number, axis}) != 1)
        return std::nullopt;
      ++axis;
    }
    all[number] = *this;
    all[number]->width = run * llvm::product_of(shape.drop_front(axis));
  }
  return count.isConstant() || acceptsRows(op, all) ? std::optional(all) : std::nullopt;
}

Shape Selection::shapeIn(ArrayRef<Size> shape) const {
  Integers axes = axesIn(shape);
  Shape taken(shape);
  Size positions = 1;
  for (int64_t axis : axes)
    positions *= std::exchange(taken[axis], 1);
  taken[axes.front()] = positions / rows * count;
  return taken;
}

Expr Selection::takeFrom(Expr tensor) const {
  // Only the axes involved are reshaped, so that a strided view stays one.
  ArrayRef<Size> shape = tensor.shape();
  Integers axes = axesIn(shape);
  Size blocks = strideOf(shape, axes.front() - 1) / (rows * width);
  Size run = width / strideOf(shape, axes.back());
  Size merged = !indices && step == 1 ? std::exchange(run, 1) : 1;

  Shape split(shape.take_front(axes.front()));
  if (blocks != 1)
    split.push_back(blocks);
  int64_t axis = std::ssize(split);
  split.push_back(rows * merged);
  if (run != 1)
    split.push_back(run);
  llvm::append_range(split, shape.drop_front(axes.back() + 1));
  Expr source = tensor.reshape(split);

  if (!indices) {
    Size stop = start + (count - 1) * step + 1;
    return source.slice(axis, start * merged, stop * merged, step).reshape(shapeIn(shape));
  }
  Expr chosen = tensor.of(indices);
  if (groups != 1) {
    Size rowsInGroup = rows / groups;
    chosen = chosen.reshape({groups, count / groups});
    chosen = chosen + chosen.positions(0) * chosen.number(rowsInGroup);
  }
  Shape column(split.size(), 1);
  column[axis] = count;
  return source.make<graph::GatherOp>(Value(source), Value(chosen.reshape(column)), axis)
      .reshape(shapeIn(shape));
}

} // namespace berth::simplify
