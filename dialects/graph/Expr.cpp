#include "dialects/graph/Formulas.h"

#include "mlir/IR/Matchers.h"

using namespace mlir;

namespace berth::graph {

static Value splat(ImplicitLocOpBuilder &builder, ShapedType type, double number) {
  Attribute element = scalarAttribute(type.getElementType(), number);
  return ConstantOp::create(builder, DenseElementsAttr::get(type, element));
}

Expr ExprBuilder::filled(Type tensorType, double number) {
  return of(splat(*this, cast<ShapedType>(tensorType), number));
}

Expr Expr::filled(double number, ArrayRef<Size> shape) const {
  return of(splat(*builder, type().clone(shape), number));
}

Expr Expr::number(Size size) const {
  if (size.isConstant())
    return filled(static_cast<double>(size.lowest()));
  return make<SizeOp>(size).cast(type().getElementType());
}

Expr Expr::positions(int64_t axis) const {
  Shape column(rank() - axis, 1);
  column.front() = shape()[axis];
  return make<IotaOp>(TensorType::get(column.front(), builder->getI64Type())).reshape(column);
}

Expr Expr::cast(Type element) const { return make<CastOp>(type().clone(element), value); }

Expr Expr::reshape(ArrayRef<Size> shape) const {
  return make<ReshapeOp>(type().clone(shape), value);
}

Expr Expr::unsqueeze(int64_t axis) const {
  Shape wider(shape());
  wider.insert(wider.begin() + axis, 1);
  return reshape(wider);
}

Expr Expr::broadcast(ArrayRef<Size> shape) const {
  return make<BroadcastOp>(type().clone(shape), value);
}

Expr Expr::transpose(ArrayRef<int64_t> order) const { return make<TransposeOp>(value, order); }

Expr Expr::transpose() const {
  auto order = llvm::to_vector(llvm::seq(rank()));
  std::swap(order[rank() - 2], order[rank() - 1]);
  return transpose(order);
}

Expr Expr::slice(int64_t axis, Size start, Size stop, int64_t step) const {
  return make<SliceOp>(value, axis, start, stop, step);
}

Expr Expr::rows() const { return reshape({llvm::product_of(shape().drop_back()), shape().back()}); }

Expr Expr::sumTo(ArrayRef<Size> narrow) const {
  int64_t added = rank() - std::ssize(narrow);
  Integers axes;
  for (int64_t axis = 0; axis < rank(); ++axis)
    if (shape()[axis] != (axis < added ? 1 : narrow[axis - added]))
      axes.push_back(axis);
  return (axes.empty() ? *this : along<SumOp>(axes)).reshape(narrow);
}

Expr compare(Predicate predicate, Term x, Term y) {
  Value lhs = x.beside(y);
  return Term::either(x, y).make<CompareOp>(predicate, lhs, y.beside(x));
}

Expr select(Expr condition, Term onTrue, Term onFalse) {
  Value first = onTrue.beside(onFalse);
  return condition.make<SelectOp>(Value(condition), first, onFalse.beside(onTrue));
}

std::optional<double> splatValue(Value value) {
  SplatElementsAttr splat;
  if (!matchPattern(value, m_Constant(&splat)))
    return std::nullopt;
  if (isFloat(value))
    return splat.getSplatValue<APFloat>().convertToDouble();
  return splat.getSplatValue<APInt>().roundToDouble(!splat.getElementType().isInteger(1));
}

} // namespace berth::graph
