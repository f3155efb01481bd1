// Result types for the families of ops that share a rule.

#pragma once

#include "mlir/IR/Location.h"
#include "mlir/IR/ValueRange.h"

namespace berth::graph {

/// No tensor may be larger, so that no size or offset within one can overflow.
inline constexpr int64_t maxElements = int64_t{1} << 40;

/// Whether `type` is a static or bounded tensor of at most `maxElements`; if not, says why.
mlir::LogicalResult verifyTensorType(std::optional<mlir::Location> loc, mlir::Type type);

/// Operands from `firstAlike` on must have one element type, which is the result's unless
/// `element` is given.
mlir::LogicalResult inferBroadcast(std::optional<mlir::Location> loc, mlir::ValueRange operands,
                                   unsigned firstAlike, mlir::Type element,
                                   llvm::SmallVectorImpl<mlir::Type> &types);

mlir::LogicalResult inferReduction(std::optional<mlir::Location> loc, mlir::Value input,
                                   llvm::ArrayRef<int64_t> axes, bool keep, mlir::Type element,
                                   llvm::SmallVectorImpl<mlir::Type> &types);

} // namespace berth::graph
