#include "passes/simplify/Selection.h"

#include "dialects/graph/Formulas.h"
#include "passes/Rewriting.h"

#include <numeric>

using namespace mlir;

namespace berth::simplify {

using graph::Expr;

namespace {

int64_t strideOf(ArrayRef<int64_t> shape, int64_t axis) {
  return llvm::product_of(shape.drop_front(axis + 1));
}

/// Elements `first` up to `stop` of each block, in the widest rows, which involve the fewest axes.
Selection contiguous(int64_t block, int64_t first, int64_t stop) {
  int64_t width = std::gcd(block, std::gcd(first, stop));
  return {block / width, width, (stop - first) / width, first / width};
}

Selection takenBySlice(graph::SliceOp op) {
  int64_t rows = shapeOf(op.getInput())[op.getAxis()];
  int64_t width = strideOf(shapeOf(op.getInput()), op.getAxis());
  int64_t count = op.getType().getDimSize(op.getAxis());
  int64_t start = op.getStart();
  if (count == 1 || op.getStep() == 1)
    return contiguous(rows * width, start * width, (start + count) * width);
  // Every n-th row, from end to end, is one row of each n.
  if (count * op.getStep() == rows)
    return {op.getStep(), width, 1, start};
  return {rows, width, count, start, op.getStep()};
}

/// Indices may differ along the axes just before the gathered one, as when each sample has its own.
std::optional<Selection> takenByGather(graph::GatherOp op) {
  ArrayRef<int64_t> shape = shapeOf(op.getInput());
  int64_t axis = op.getAxis();
  Value indices = op.getIndices();
  if (auto broadcast = indices.getDefiningOp<graph::BroadcastOp>())
    indices = broadcast.getInput();
  Shape own(shape.size() - rankOf(indices), 1);
  llvm::append_range(own, shapeOf(indices));

  int64_t first = 0;
  while (first < axis && own[first] == 1)
    ++first;
  ArrayRef<int64_t> grouping = shape.slice(first, axis - first);
  Shape expected(shape);
  expected[axis] = own[axis];
  if (ArrayRef(own).slice(first, axis - first) != grouping || strideOf(own, axis) != 1 ||
      op.getType().getShape() != ArrayRef(expected))
    return std::nullopt;
  int64_t groups = llvm::product_of(grouping);
  return Selection{.rows = groups * shape[axis],
                   .width = strideOf(shape, axis),
                   .count = elementsOf(indices),
                   .indices = reshaped(indices),
                   .groups = groups};
}

std::optional<Selection> ifPartial(std::optional<Selection> selection) {
  return selection && selection->count < selection->rows ? selection : std::nullopt;
}

} // namespace

std::optional<Selection> Selection::takenBy(Operation *op) {
  if (!isa<graph::SliceOp, graph::GatherOp>(op) || elementsOf(op->getResult(0)) == 0)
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
  int64_t first = std::min(start * width, other.start * other.width);
  int64_t stop = std::max((start + count) * width, (other.start + other.count) * other.width);
  return ifPartial(contiguous(rows * width, first, stop));
}

Selection Selection::within(const Selection &united) const {
  int64_t first = start * width - united.start * united.width;
  return contiguous(united.count * united.width, first, first + count * width);
}

Shape Selection::axesIn(ArrayRef<int64_t> shape) const {
  // From the last axis that is made of whole blocks, to the first whose stride divides a row.
  int64_t axis = std::ssize(shape) - 1;
  while (strideOf(shape, axis - 1) % (rows * width) != 0)
    --axis;
  Shape axes = {axis};
  while (width % strideOf(shape, axis) != 0)
    if (shape[++axis] != 1)
      axes.push_back(axis);
  return axes;
}

Shape Selection::shapeIn(ArrayRef<int64_t> shape) const {
  Shape axes = axesIn(shape);
  Shape taken(shape);
  int64_t positions = 1;
  for (int64_t axis : axes)
    positions *= std::exchange(taken[axis], 1);
  taken[axes.front()] = positions / rows * count;
  return taken;
}

Expr Selection::takeFrom(Expr tensor) const {
  // Only the axes involved are reshaped, so that a strided view stays one.
  ArrayRef<int64_t> shape = tensor.shape();
  Shape axes = axesIn(shape);
  int64_t blocks = strideOf(shape, axes.front() - 1) / (rows * width);
  int64_t run = width / strideOf(shape, axes.back());
  int64_t merged = !indices && step == 1 ? std::exchange(run, 1) : 1;

  Shape split(shape.take_front(axes.front()));
  if (blocks > 1)
    split.push_back(blocks);
  int64_t axis = std::ssize(split);
  split.push_back(rows * merged);
  if (run > 1)
    split.push_back(run);
  llvm::append_range(split, shape.drop_front(axes.back() + 1));
  Expr source = tensor.reshape(split);

  if (!indices) {
    int64_t stop = start + (count - 1) * step + 1;
    return source.slice(axis, start * merged, stop * merged, step).reshape(shapeIn(shape));
  }
  Expr chosen = tensor.of(indices);
  if (groups > 1) {
    int64_t rowsInGroup = rows / groups;
    chosen = chosen.reshape({groups, count / groups});
    chosen = chosen + chosen.positions(0) * static_cast<double>(rowsInGroup);
  }
  Shape column(split.size(), 1);
  column[axis] = count;
  return source.make<graph::GatherOp>(Value(source), Value(chosen.reshape(column)), axis)
      .reshape(shapeIn(shape));
}

} // namespace berth::simplify
