// AxisSignature: how the axes of an op's operands and results correspond, as in an einsum.
//
// An axis is divided by a list of factors, outermost first. Axes that share a factor go together:
// part i of the results needs only part i of the operands that have the factor, and all of those
// that do not. A result without the factor is a sum over it. An axis without factors is needed
// whole.
//
//   matmul    [m, k], [k, n] -> [m, n]          softmax    [r, _] -> [r, _]
//   reshape   [b, t, c] -> [b t, c]             add        [r, c], [c] -> [r, c]
//
// The factors of an axis may multiply to less than its size; each innermost part is then a run of
// several positions. Factors for reshapes follow the sharding rules of OpenXLA's Shardy.

#pragma once

#include "mlir/IR/Operation.h"

#include "dialects/Tensors.h"

namespace berth::graph {

class AxisSignature {
public:
  using Factor = unsigned;
  using Axis = llvm::SmallVector<Factor, 2>;

  /// An axis of an operand or a result. Results are numbered after the operands.
  struct Place {
    unsigned tensor = 0;
    int64_t axis = 0;
  };

  /// With no factors.
  explicit AxisSignature(mlir::Operation *op);

  /// Tensors line up at their last axes. `mixed` axes, counted in the first result, get no factor.
  static AxisSignature broadcasting(mlir::Operation *op, llvm::ArrayRef<int64_t> mixed = {});
  static AxisSignature reducing(mlir::Operation *op, llvm::ArrayRef<int64_t> axes, bool summed);
  /// A term for each operand and result. A letter is a factor and `_` is none; a leading `*`
  /// stands for batch axes, which broadcast. Terms line up with their tensors at the last axis.
  static AxisSignature einsum(mlir::Operation *op, llvm::ArrayRef<llvm::StringRef> terms);

  /// Gives the places one new factor: the largest that divides all that are not broadcast.
  void join(llvm::ArrayRef<Place> places);

  Size size(Factor factor) const { return sizes[factor]; }
  llvm::ArrayRef<Axis> tensor(unsigned number) const { return axes[number]; }
  llvm::ArrayRef<Axis> operand(unsigned number) const { return axes[number]; }
  llvm::ArrayRef<Axis> result(unsigned number) const { return axes[operandCount + number]; }

  /// The positions along a place that its factors have not divided yet.
  Size undivided(Place place) const;

  /// An operand that is added to the result: in a sum of pieces, it must count only once.
  std::optional<unsigned> addend;

private:
  unsigned operandCount;
  Shape sizes;
  llvm::SmallVector<llvm::ArrayRef<Size>> shapes;
  llvm::SmallVector<llvm::SmallVector<Axis, 4>, 3> axes;
};

/// Runs of axes, before and after a reshape, that hold the same elements.
struct ReshapeGroup {
  size_t firstFrom = 0;
  size_t firstTo = 0;
  llvm::ArrayRef<Size> from;
  llvm::ArrayRef<Size> to;
};

/// The shortest such runs. They cover every axis of both shapes.
llvm::SmallVector<ReshapeGroup> reshapeGroups(llvm::ArrayRef<Size> from, llvm::ArrayRef<Size> to);

} // namespace berth::graph
