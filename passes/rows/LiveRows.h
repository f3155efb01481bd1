// LiveRows: which elements of each value an entry's results can depend on.
//
// A row is dead if its label is ignored, if a mask hides it, or if only dead rows read it. That is
// proved from the graph, as a formula of masks that follow from the inputs alone.

#pragma once

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <functional>
#include <map>

namespace berth::rows {

/// `count` positions that lie `stride` elements apart, in row-major order.
struct Digit {
  Size count;
  Size stride;
  bool operator==(const Digit &) const = default;
};
using Digits = llvm::SmallVector<Digit, 2>;

/// An element's digits number its row, which is live if any of the masks is true there.
struct Live {
  Digits digits;
  /// Sorted.
  std::vector<unsigned> masks;
};

class LiveRows {
public:
  /// It may leave unused ops in the entry.
  explicit LiveRows(mlir::func::FuncOp entry);

  /// Null if all of the result is needed. Otherwise the op can do without the other rows of its
  /// operands, and stays finite if they are zeros, unless `worksOnRows`.
  const Live *of(mlir::Operation *op) const;
  /// Whether it could be given only the live rows, side by side.
  bool worksOnRows(mlir::Operation *op) const;

  /// A vector with an element for each row.
  graph::Expr build(const std::vector<unsigned> &masks, graph::ExprBuilder &b) const;

private:
  using Demand = std::optional<Live>;
  struct Mask {
    std::function<graph::Expr(graph::ExprBuilder &)> build;
    bool isConstant = false;
  };

  void findGiven(mlir::func::FuncOp entry);
  void visit(mlir::Operation *op);
  Demand ownDemand(mlir::OpOperand &operand, const Demand &wanted);
  Demand throughSlice(graph::SliceOp slice, const Demand &wanted);
  Demand ofKeys(graph::AttentionOp attention, mlir::Value keys);
  /// The elements of `tensor` at which `numbers`, broadcast, equals `number` or else differs from
  /// it.
  Demand where(mlir::Value tensor, llvm::ArrayRef<Size> shape, mlir::Value numbers, double number,
               bool equals);
  unsigned numberOf(std::vector<int64_t> key, Mask mask);

  /// Values that need no parameter, no random number and no computed size.
  llvm::DenseSet<mlir::Value> given;
  llvm::DenseSet<mlir::Value> fromInputs;
  llvm::DenseMap<mlir::Value, Demand> demands;
  llvm::DenseMap<mlir::Operation *, Live> partial;
  llvm::DenseMap<mlir::Value, mlir::Value> keyMasks;
  std::vector<Mask> masks;
  std::map<std::vector<int64_t>, unsigned> numbers;
};

/// The digits of a tensor of `shape` along which one of `narrow`, which broadcasts to it, varies.
Digits digitsOf(llvm::ArrayRef<Size> narrow, llvm::ArrayRef<Size> shape);

} // namespace berth::rows
