// The grouped products: their checks, axes, derivatives and routines.

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Inference.h"
#include "dialects/graph/Quantization.h"

using namespace mlir;

namespace berth::graph {

/// Each of `matrices` has a row for each of `groups`.
static LogicalResult verifyRows(std::optional<Location> loc, Value groups, ValueRange matrices) {
  if (rankOf(groups) != 1)
    return emitOptionalError(loc, "the groups must have rank 1, not ", groups.getType());
  for (Value matrix : matrices)
    if (rankOf(matrix) != 2 || shapeOf(matrix)[0] != shapeOf(groups)[0])
      return emitOptionalError(loc, "the groups ", groups.getType(),
                               " need a matrix with as many rows, not ", matrix.getType());
  return success();
}

LogicalResult GroupedMatmulOp::inferReturnTypes(MLIRContext *, std::optional<Location> loc,
                                                Adaptor op, SmallVectorImpl<Type> &types) {
  Value lhs = op.getLhs(), rhs = op.getRhs();
  auto isTensor = [&](Value x) { return succeeded(verifyTensorType(loc, x.getType())); };
  if (!llvm::all_of(op.getOperands(), isTensor) || failed(verifyRows(loc, op.getGroups(), lhs)))
    return failure();
  if (rankOf(rhs) != 3 || shapeOf(rhs)[1] != shapeOf(lhs)[1] ||
      getElementTypeOrSelf(lhs) != getElementTypeOrSelf(rhs))
    return emitOptionalError(loc, lhs.getType(), " needs a stack of matrices of its type with ",
                             shapeOf(lhs)[1], " rows each, not ", rhs.getType());
  types.push_back(typeOf(lhs).clone({shapeOf(lhs)[0], shapeOf(rhs)[2]}));
  return verifyTensorType(loc, types.back());
}

AxisSignature GroupedMatmulOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"mk", "_kn", "m", "mn"});
}

IndexRange GroupedMatmulOp::getIndexRange() { return {getGroups(), shapeOf(getRhs()).front()}; }

Expr GroupedMatmulOp::pullback(unsigned operand, Expr g) {
  if (operand == 0)
    return g.make<GroupedMatmulOp>(Value(g), Value(g.of(getRhs()).transpose()), getGroups());
  // The gradient lies as the weight does.
  auto transposed = getRhs().getDefiningOp<TransposeOp>();
  if (transposed && transposed.getOrder() == ArrayRef<int64_t>{0, 2, 1})
    return g
        .make<GroupedOuterOp>(transposed.getInput().getType(), Value(g), getLhs(), getGroups(),
                              Value())
        .transpose();
  return g.make<GroupedOuterOp>(getRhs().getType(), getLhs(), Value(g), getGroups(), Value());
}

RoutineCall GroupedMatmulOp::getRoutineCall() {
  return {.callee = "groupedMatmul",
          .settingsType = "Matmul",
          .work = Multiplication{getLhs(), getRhs(), getResult(), boundsOf(getRhs()).front()},
          .settings = {},
          .operands = {{&getLhsMutable(), Access::Matrices},
                       {&getRhsMutable(), Access::Matrices},
                       {&getGroupsMutable(), Access::RowMajor}},
          .flops = flopsOfProducts(getType().getShape(), shapeOf(getLhs()).back()),
          .pacing = plan::Pacing::by_counts};
}

LogicalResult GroupedOuterOp::verify() {
  if (failed(verifyRows(getLoc(), getGroups(), {getLhs(), getRhs()})))
    return failure();
  if (getType().getRank() != 3 || (getAddend() && getAddend().getType() != getType()) ||
      getType().getShape().drop_front() != ArrayRef{shapeOf(getLhs())[1], shapeOf(getRhs())[1]})
    return emitOpError("cannot make ") << getType() << " from " << getOperandTypes();
  return success();
}

AxisSignature GroupedOuterOp::getAxisSignature() {
  if (!getAddend())
    return AxisSignature::einsum(*this, {"mk", "mn", "m", "_kn"});
  AxisSignature signature = AxisSignature::einsum(*this, {"mk", "mn", "m", "_kn", "_kn"});
  signature.addend = getAddendMutable()[0].getOperandNumber();
  return signature;
}

RoutineCall GroupedOuterOp::getRoutineCall() {
  return {.callee = "groupedOuter",
          .settingsType = "Matmul",
          .work = Multiplication{getLhs(), getRhs(), getResult(), getType().getBounds().front()},
          .settings = {},
          .operands = {{&getLhsMutable(), Access::Matrices},
                       {&getRhsMutable(), Access::Matrices},
                       {&getGroupsMutable(), Access::RowMajor},
                       {.use = getAddend() ? &getAddendMutable()[0] : nullptr,
                        .absentType = getType().getElementType(),
                        .overwritable = true}},
          .flops = flopsOfProducts(shapeOf(getRhs()), shapeOf(getLhs()).back()),
          .pacing = plan::Pacing::by_counts};
}

/// The rows and columns of each group's matrix, as it is stored.
static Shape storedMatrix(GroupedQuantizedOp op) {
  Size depth = shapeOf(op.getLhs())[1], width = op.getType().getDimSize(1);
  return op.getTransposed() ? Shape{width, depth} : Shape{depth, width};
}

LogicalResult GroupedQuantizedOp::verify() {
  if (failed(verifyQuantizedMatrix(getLoc(), getFormat(), getCodes(), getScales())) ||
      failed(verifyRows(getLoc(), getGroups(), {getLhs(), getResult()})))
    return failure();
  Shape each = storedMatrix(*this);
  if (!shapeOf(getScales())[0].isMultipleOf(each[0]) ||
      shapeOf(getScales())[1] != each[1].ceilDiv(quantizationBlock))
    return emitOpError("needs weights of ")
           << each[0] << " by " << each[1] << ", but has scales " << getScales().getType();
  return success();
}

AxisSignature GroupedQuantizedOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"m_", "__", "__", "m", "m_"});
}

bool GroupedQuantizedOp::passesGradient(unsigned operand) { return operand == 0; }

Expr GroupedQuantizedOp::pullback(unsigned, Expr g) {
  return g.make<GroupedQuantizedOp>(getLhs().getType(), getFormat(), Value(g), getCodes(),
                                    getScales(), getGroups(), !getTransposed());
}

RoutineCall GroupedQuantizedOp::getRoutineCall() {
  int64_t groups = boundsOf(getScales()).front() / storedMatrix(*this).front().highest();
  return {.callee = "groupedQuantizedMatmul",
          .settingsType = "QuantizedMatmul",
          .work = QuantizedMultiplication{getLhs(), getResult(), groups},
          .settings = quantizedSettings(getContext(), getFormat(), getTransposed()),
          .operands = {{&getLhsMutable(), Access::Matrices},
                       {&getCodesMutable(), Access::Rows},
                       {&getScalesMutable()},
                       {&getGroupsMutable(), Access::RowMajor}},
          .flops = flopsOfProducts(getType().getShape(), shapeOf(getLhs()).back()),
          .pacing = plan::Pacing::by_counts};
}

} // namespace berth::graph
