// The shapes of a quantized matrix.

#pragma once

#include "dialects/graph/GraphOps.h"
#include "runtime/abi/QuantizedFormat.h"

namespace berth::graph {

using runtime::fewestCodedElements;
using runtime::quantizationBlock;

inline int64_t bytesPerBlock(Quantization format) {
  return runtime::bytesPerBlock(stringifyQuantization(format));
}

constexpr int64_t blocksFor(int64_t elements) {
  return (elements + quantizationBlock - 1) / quantizationBlock;
}

mlir::LogicalResult verifyQuantizedMatrix(std::optional<mlir::Location> loc, Quantization format,
                                          mlir::Value codes, mlir::Value scales);

/// The fields of runtime::QuantizedMatmul.
llvm::SmallVector<mlir::NamedAttribute> quantizedSettings(mlir::MLIRContext *context,
                                                          Quantization format, bool transposed);

} // namespace berth::graph
