#include "dialects/graph/ElementBuilder.h"

#include "dialects/Tensors.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace berth::graph {

Index Index::counter(unsigned loop) {
  Index index;
  index.strides.resize(loop + 1);
  index.strides.back() = 1;
  return index;
}

Index Index::operator+(const Index &other) const {
  Index sum = *this;
  sum.offset += other.offset;
  sum.strides.resize(std::max(strides.size(), other.strides.size()));
  for (auto [loop, stride] : llvm::enumerate(other.strides))
    sum.strides[loop] += stride;
  while (!sum.strides.empty() && sum.strides.back() == 0)
    sum.strides.pop_back();
  sum.variables.append(other.variables);
  return sum;
}

Index Index::operator*(Size factor) const {
  if (factor == 0)
    return {};
  Index product = *this;
  product.offset *= factor;
  for (Size &stride : product.strides)
    stride *= factor;
  for (Variable &variable : product.variables)
    variable.stride *= factor;
  return product;
}

Index linearize(ArrayRef<Index> position, ArrayRef<Size> shape) {
  Index linear;
  for (auto [index, size] : llvm::zip_equal(position, shape))
    if (size != 1)
      linear = linear * size + index;
  return linear;
}

Position unbroadcast(ArrayRef<Index> position, ArrayRef<Size> shape) {
  Position source;
  for (auto [index, size] : llvm::zip_equal(position.take_back(shape.size()), shape))
    source.push_back(size == 1 ? Index{} : index);
  return source;
}

Position IndexAlgebra::delinearize(Index index, ArrayRef<Size> shape) {
  Position position(shape.size());
  Size remaining = llvm::product_of(shape);
  for (size_t axis = shape.size(); remaining != 1 && remaining != 0;) {
    remaining /= shape[--axis];
    if (remaining == 1) {
      position[axis] = index;
    } else if (shape[axis] != 1) {
      Division division = divide(index, shape[axis]);
      position[axis] = division.remainder;
      index = division.quotient;
    }
  }
  return position;
}

TypedAttr scalarAttribute(Type type, double number) {
  if (isa<FloatType>(type))
    return FloatAttr::get(type, number);
  APInt bits(64, static_cast<int64_t>(number), /*isSigned=*/true);
  return IntegerAttr::get(type, bits.trunc(type.getIntOrFloatBitWidth()));
}

SmallVector<Value, 3> ElementBuilder::operandElements(Operation *op, ArrayRef<Index> position) {
  SmallVector<Value, 3> elements;
  for (Value operand : op->getOperands())
    elements.push_back(element(operand, unbroadcast(position, shapeOf(operand)), {}));
  return elements;
}

Value ElementBuilder::constant(Type type, double number) {
  return arith::ConstantOp::create(builder, scalarAttribute(type, number));
}

Value ElementBuilder::integer(int64_t number) {
  return arith::ConstantOp::create(builder, builder.getI64IntegerAttr(number));
}

} // namespace berth::graph
