#include "dialects/Tensors.h"

#include "llvm/ADT/SmallVectorExtras.h"

using namespace mlir;

namespace berth {

TensorType TensorType::get(ArrayRef<Size> shape, Type element) {
  if (llvm::all_of(shape, std::mem_fn(&Size::isConstant)))
    return RankedTensorType::get(boundsOf(shape), element);
  return llvm::cast<TensorType>(
      Type(bounded::TensorType::get(element.getContext(), shape, boundsOf(shape), element)));
}

int64_t TensorType::getMaxElements() const {
  int64_t elements = llvm::product_of(getBounds());
  bool stretches = llvm::any_of(getShape(), std::mem_fn(&Size::stretches));
  return stretches ? std::min(elements, getNumElements().highest()) : elements;
}

Integers boundsOf(ArrayRef<Size> sizes) {
  return llvm::map_to_vector<6>(sizes, std::mem_fn(&Size::highest));
}

Integers atBounds(ArrayRef<Size> sizes) {
  return llvm::map_to_vector<6>(sizes, std::mem_fn(&Size::atBounds));
}

Shape stridesOf(ArrayRef<Size> shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Shape> broadcastShapes(ArrayRef<Size> x, ArrayRef<Size> y) {
  if (x.size() < y.size())
    std::swap(x, y);
  Shape both(x);
  for (auto [size, other] : llvm::zip(llvm::reverse(both), llvm::reverse(y))) {
    if (size != other && size != 1 && other != 1)
      return std::nullopt;
    size = size == 1 ? other : size;
  }
  return both;
}

} // namespace berth
