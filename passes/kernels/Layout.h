// Layout: the order in which a stored tensor's axes lie in memory, and strided views of it.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::kernels {

/// Axes, outermost first.
using AxisOrder = Integers;

AxisOrder rowMajor(int64_t rank);

/// Axes by falling stride. One whose stride is 0 says nothing, and keeps its place.
AxisOrder orderByStrides(llvm::ArrayRef<Size> strides);

/// The row-major tensor that holds `value` in this order.
TensorType storedType(mlir::Value value, const AxisOrder &order);

graph::Index addressOf(llvm::ArrayRef<graph::Index> position, llvm::ArrayRef<Size> shape,
                       const AxisOrder &order);

struct StridedView {
  Size offset;
  Shape sizes;
  Shape strides;

  bool operator==(const StridedView &) const = default;
  bool allows(graph::Access access) const;
};

/// All of a tensor of `shape` that lies in `order`.
StridedView wholeView(llvm::ArrayRef<Size> shape, const AxisOrder &order);

/// How to read `value`, broadcast to `shape`, if the tensor that it is a view of lies in `order`.
/// There is no answer if that takes more than a stride for each axis, or a negative one.
std::optional<StridedView> stridedView(mlir::Value value, llvm::ArrayRef<Size> shape,
                                       const AxisOrder &order);

/// The same for an operand of a routine, with no answer unless the routine can read it so.
std::optional<StridedView> routineView(const graph::RoutineOperand &operand,
                                       const AxisOrder &order);

/// The order in which a row-major walk over `value` meets the axes of what it is a view of.
AxisOrder orderSeenThrough(mlir::Value value);

} // namespace berth::kernels
