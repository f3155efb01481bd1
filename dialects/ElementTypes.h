// Finds an MLIR type in the runtime's table of element types.

#pragma once

#include "runtime/abi/ElementTypes.h"

#include "mlir/IR/TypeUtilities.h"
#include "mlir/Support/DebugStringHelper.h"

namespace berth {

/// For a tensor or a scalar. Null if Berth has no such elements.
inline const runtime::ElementType *findElementType(mlir::Type type) {
  return runtime::findElementType(&runtime::ElementType::inIr,
                                  mlir::debugString(mlir::getElementTypeOrSelf(type)));
}

} // namespace berth
