// Shorthands for the tensor types that both dialects use.

#pragma once

#include "dialects/bounded/Bounded.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"

namespace berth {

using Shape = llvm::SmallVector<Size, 6>;
/// Axes, or other numbers that are the same in every call.
using Integers = llvm::SmallVector<int64_t, 6>;

/// A builtin tensor if all its sizes are constant, and else a bounded one.
class TensorType : public mlir::Type {
public:
  using Type::Type;
  TensorType(mlir::RankedTensorType type) : Type(type) {}
  static TensorType get(llvm::ArrayRef<Size> shape, mlir::Type element);

  static bool classof(mlir::Type type) {
    return llvm::isa<mlir::RankedTensorType, bounded::TensorType>(type);
  }
  /// Whether it is one, and has no `?`.
  static bool isSound(mlir::Type type) {
    return classof(type) && llvm::cast<mlir::ShapedType>(type).hasStaticShape();
  }

  /// It has the shape of the bounds.
  operator mlir::ShapedType() const { return llvm::cast<mlir::ShapedType>(Type(*this)); }

  bool varies() const { return llvm::isa<bounded::TensorType>(Type(*this)); }
  llvm::ArrayRef<Size> getShape() const {
    return varies() ? llvm::cast<bounded::TensorType>(Type(*this)).getSizes()
                    : Size::of(getBounds());
  }
  llvm::ArrayRef<int64_t> getBounds() const {
    return varies() ? llvm::cast<bounded::TensorType>(Type(*this)).getShape()
                    : llvm::cast<mlir::RankedTensorType>(Type(*this)).getShape();
  }
  mlir::Type getElementType() const {
    return varies() ? llvm::cast<bounded::TensorType>(Type(*this)).getElementType()
                    : llvm::cast<mlir::RankedTensorType>(Type(*this)).getElementType();
  }
  int64_t getRank() const { return std::ssize(getBounds()); }
  Size getDimSize(int64_t axis) const { return getShape()[axis]; }
  Size getNumElements() const { return llvm::product_of(getShape()); }
  int64_t getMaxElements() const;

  TensorType clone(llvm::ArrayRef<Size> shape) const { return get(shape, getElementType()); }
  TensorType clone(mlir::Type element) const { return get(getShape(), element); }
};

inline TensorType typeOf(mlir::Value tensor) { return llvm::cast<TensorType>(tensor.getType()); }
inline llvm::ArrayRef<Size> shapeOf(mlir::Value tensor) { return typeOf(tensor).getShape(); }
inline int64_t rankOf(mlir::Value tensor) { return typeOf(tensor).getRank(); }
inline Size elementsOf(mlir::Value tensor) { return typeOf(tensor).getNumElements(); }

/// The largest that each axis gets. One that stretches does so only while another is short.
inline llvm::ArrayRef<int64_t> boundsOf(mlir::Value tensor) { return typeOf(tensor).getBounds(); }
inline int64_t maxElementsOf(mlir::Value tensor) { return typeOf(tensor).getMaxElements(); }
Integers boundsOf(llvm::ArrayRef<Size> sizes);
/// The shape by which plans are rated. It differs from the bounds only where it stretches.
Integers atBounds(llvm::ArrayRef<Size> sizes);

/// Of a row-major tensor.
Shape stridesOf(llvm::ArrayRef<Size> shape);
/// By NumPy's rules. A size that varies goes only with itself, and with 1.
std::optional<Shape> broadcastShapes(llvm::ArrayRef<Size> x, llvm::ArrayRef<Size> y);

/// For a tensor or a scalar.
inline bool isFloat(mlir::Value value) {
  return llvm::isa<mlir::FloatType>(mlir::getElementTypeOrSelf(value));
}

/// Whether its elements are bf16 or f16.
inline bool isHalf(mlir::Value value) {
  return llvm::isa<mlir::BFloat16Type, mlir::Float16Type>(mlir::getElementTypeOrSelf(value));
}

/// The element type in which to add up many of a tensor's elements.
inline mlir::Type accumulatorOf(mlir::Value value) {
  return isHalf(value) ? mlir::Float32Type::get(value.getContext())
                       : mlir::getElementTypeOrSelf(value);
}

/// An `i1` takes a whole byte.
inline int64_t elementBytes(mlir::Type type) {
  return llvm::divideCeil(mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth(), 8);
}
/// At its bounds.
inline int64_t bytesOf(mlir::Type tensor) {
  return llvm::cast<TensorType>(tensor).getMaxElements() * elementBytes(tensor);
}
inline int64_t bytesOf(mlir::Value tensor) { return bytesOf(tensor.getType()); }

} // namespace berth
