#include "passes/offload/Pieces.h"

#include "dialects/plan/PlanOps.h"
#include "passes/Target.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <bit>
#include <numeric>

using namespace mlir;

namespace berth::offload {

using graph::Expr;
using stream::Cut;

/// That of either target.
static const int64_t alignment = Target{TargetKind::Cuda}.alignment();

std::optional<Division> Division::of(TensorType type, int64_t limit) {
  if (type.getRank() == 0 || bytesOf(type) <= limit)
    return std::nullopt;
  int64_t rows = type.getBounds().front();
  int64_t rowBytes = bytesOf(type) / rows;
  // A power of two also suits what goes with it: its scales, or its optimizer's state.
  auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(limit / rowBytes)));
  step = std::max(step, alignment / std::gcd(alignment, rowBytes));
  return step < rows ? std::optional(Division{rows, step}) : std::nullopt;
}

bool Division::fits(Size size) const {
  return size.isConstant() && size.highest() % (rows / std::gcd(rows, step)) == 0;
}

bool Division::fits(TensorType type) const {
  int64_t common = std::gcd(rows, step);
  return type.getRank() > 0 && fits(type.getDimSize(0)) &&
         bytesOf(type) / (rows / common) * (step / common) % alignment == 0;
}

int64_t PieceBuilder::scaled(int64_t row, Size size) const {
  int64_t common = std::gcd(division.rows, division.step);
  return size.highest() / (division.rows / common) * (row / common);
}

TensorType PieceBuilder::typeOf(Value value, int64_t axis) const {
  Shape shape(shapeOf(value));
  if (axis != Cut::whole)
    shape[axis] = stop(shape[axis]) - start(shape[axis]);
  return berth::typeOf(value).clone(shape);
}

Expr PieceBuilder::of(Value value, int64_t axis) {
  if (axis == Cut::whole)
    return b.of(value);
  if (!known.contains({value, axis})) {
    Value piece = build(value, axis);
    known[{value, axis}] = piece;
  }
  return b.of(known.at({value, axis}));
}

SmallVector<Value> PieceBuilder::operandsOf(Operation *op, const Cut &cut) {
  SmallVector<Value> operands;
  for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), cut.operandAxes))
    operands.push_back(of(operand, axis));
  return operands;
}

std::pair<Expr, Expr> PieceBuilder::localize(Value indices, Size size) {
  Expr local = b.of(indices) - static_cast<double>(start(size));
  return {local, (local >= 0) & (local < static_cast<double>(stop(size) - start(size)))};
}

Expr PieceBuilder::build(Value value, int64_t axis) {
  Operation *op = value.getDefiningOp();
  Size size = shapeOf(value)[axis];
  if (auto read = dyn_cast_if_present<plan::ReadOp>(op);
      read && axis == 0 && division.fits(read.getType())) {
    // All reads come first, since each ends a kernel.
    OpBuilder::InsertionGuard guard(b);
    before ? b.setInsertionPointAfter(before) : b.setInsertionPointToStart(place->getBlock());
    int64_t offset = read.getOffset() + bytesOf(read.getType()) / size.highest() * start(size);
    auto piece =
        plan::ReadOp::create(b, read.getLoc(), typeOf(value, 0), read.getBinding(), offset);
    piece->setAttr(plan::pieceAttribute, b.getUnitAttr());
    return b.of(piece);
  }
  if (op && isRebuilt(op)) {
    if (isa<graph::SaveOp>(op))
      return of(op->getOperand(0), axis);
    if (auto scatter = dyn_cast<graph::ScatterAddOp>(op); scatter && scatter.getAxis() == axis) {
      auto [indices, isInside] = localize(scatter.getIndices(), size);
      Value updates = select(isInside, b.of(scatter.getUpdates()), 0);
      Value base = of(scatter.getBase(), axis);
      return b.of(graph::ScatterAddOp::create(b, op->getLoc(), base, indices, updates, axis));
    }
    std::optional<Cut> cut = stream::cutAlong(cast<OpResult>(value), axis);
    if (cut && op->getNumResults() == 1 && division.fits(cut->parts))
      return b.of(clone(b, op, typeOf(value, axis), operandsOf(op, *cut))->getResult(0));
  }
  return b.of(value).slice(axis, start(size), stop(size));
}

} // namespace berth::offload
