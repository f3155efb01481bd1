// ElementRanges: what is known at compile time about a tensor's elements, a box of them at a time.
//
// The ops that make the tensor describe one of its elements as scalar ops, just as they do for a
// kernel. MLIR's integer range inference then runs over those. Run-time values may be anything. A
// float is known exactly or not at all, and its range is one of bit patterns.

#pragma once

#include "dialects/graph/GraphOps.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace berth::simplify {

/// Both ends are included.
struct Bounds {
  int64_t lowest = 0;
  int64_t highest = 0;
};

class ElementRanges {
public:
  /// Bounds on every element of some tensors of i64.
  using Assumptions = llvm::DenseMap<mlir::Value, Bounds>;
  /// Begins with an interval of positions for each axis.
  using Box = llvm::ArrayRef<Bounds>;

  /// For `tensor` broadcast to `shape`, which has elements.
  ElementRanges(mlir::Value tensor, llvm::ArrayRef<Size> shape,
                const Assumptions &assumed = Assumptions());
  explicit ElementRanges(mlir::Value tensor) : ElementRanges(tensor, shapeOf(tensor)) {}

  /// Holds every element, and perhaps much more.
  mlir::ConstantIntRanges overall() { return over(whole); }
  std::optional<llvm::APInt> at(llvm::ArrayRef<int64_t> position);

  /// Halves the tensor until `accepts` is true of each box and the range of its elements. False if
  /// a single element is refused, or after evaluating about `maxWork` scalar ops.
  bool everywhere(llvm::function_ref<bool(Box, const mlir::ConstantIntRanges &)> accepts,
                  int64_t maxWork);

private:
  class Builder;

  mlir::ConstantIntRanges over(Box box);
  mlir::ConstantIntRanges evaluate(mlir::Operation *op);
  mlir::ConstantIntRanges lookUp(mlir::DenseElementsAttr table,
                                 const mlir::ConstantIntRanges &address);

  /// Its arguments are the coordinates, and then the sizes and the elements of which something is
  /// assumed. A coordinate ranges up to its bound, whatever the sizes are.
  mlir::Block formula;
  mlir::Value element;
  llvm::SmallVector<Bounds> whole;
  /// The ops that stand for a look into a literal tensor.
  llvm::DenseMap<mlir::Operation *, mlir::DenseElementsAttr> tables;
  llvm::DenseMap<mlir::Value, mlir::IntegerValueRange> ranges;
  int64_t work = 0;
};

} // namespace berth::simplify
