// The bounded dialect: its type and attributes, and how sizes are written.

#pragma once

#include "dialects/bounded/Size.h"

#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Diagnostics.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "dialects/bounded/BoundedDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/bounded/BoundedAttributes.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/bounded/BoundedTypes.h.inc"

namespace berth {

inline mlir::Diagnostic &operator<<(mlir::Diagnostic &diagnostic, Size size) {
  return diagnostic << size.name();
}

} // namespace berth

namespace berth::bounded {

/// An i64, or a #bounded.size.
bool isSize(mlir::Attribute attribute);
Size sizeOf(mlir::Attribute attribute);
mlir::Attribute attributeOf(mlir::MLIRContext *context, Size size);

/// For `custom<Size>` and `custom<Sizes>` in an op's format.
mlir::ParseResult parseSize(mlir::AsmParser &parser, mlir::Attribute &outSize);
void printSize(mlir::AsmPrinter &printer, mlir::Operation *, mlir::Attribute size);
mlir::ParseResult parseSizes(mlir::AsmParser &parser, SizesAttr &outSizes);
void printSizes(mlir::AsmPrinter &printer, mlir::Operation *, SizesAttr sizes);

/// The atoms in an op's types and attributes, and in those of the ops inside it. Each comes once,
/// after those that it is made of.
llvm::SmallVector<const Atom *> atomsIn(mlir::Operation *op);
llvm::SmallVector<const Atom *> atomsIn(mlir::TypeRange types);

/// Whether one of those atoms is a headroom.
bool stretches(mlir::Operation *op);

} // namespace berth::bounded
