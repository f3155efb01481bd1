// Shorthands for the static tensor types that both dialects use.

#pragma once

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/IR/Value.h"

namespace berth {

using Shape = llvm::SmallVector<int64_t, 6>;

inline mlir::RankedTensorType typeOf(mlir::Value tensor) {
  return llvm::cast<mlir::RankedTensorType>(tensor.getType());
}
inline llvm::ArrayRef<int64_t> shapeOf(mlir::Value tensor) { return typeOf(tensor).getShape(); }
inline int64_t rankOf(mlir::Value tensor) { return typeOf(tensor).getRank(); }
inline int64_t elementsOf(mlir::Value tensor) { return typeOf(tensor).getNumElements(); }

/// For a tensor or a scalar.
inline bool isFloat(mlir::Value value) {
  return llvm::isa<mlir::FloatType>(mlir::getElementTypeOrSelf(value));
}

inline bool isBf16(mlir::Value value) { return mlir::getElementTypeOrSelf(value).isBF16(); }

/// The element type in which to add up many of a tensor's elements.
inline mlir::Type accumulatorOf(mlir::Value value) {
  return isBf16(value) ? mlir::Float32Type::get(value.getContext())
                       : mlir::getElementTypeOrSelf(value);
}

/// An `i1` takes a whole byte.
inline int64_t elementBytes(mlir::Type type) {
  return llvm::divideCeil(mlir::getElementTypeOrSelf(type).getIntOrFloatBitWidth(), 8);
}
inline int64_t bytesOf(mlir::Type tensor) {
  return llvm::cast<mlir::ShapedType>(tensor).getNumElements() * elementBytes(tensor);
}
inline int64_t bytesOf(mlir::Value tensor) { return bytesOf(tensor.getType()); }

} // namespace berth
