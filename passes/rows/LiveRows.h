// LiveRows: which elements of each value an entry's results can depend on.
//
// A row is dead if its label is ignored, if a mask hides it, or if only dead rows read it. That is
// proved from the graph; docs/internals/rows.md has the rules.

#pragma once

#include "passes/rows/Digits.h"
#include "passes/rows/RowMasks.h"

namespace berth::rows {

/// An element's digits number its row, and the masks say whether that is live.
struct Live {
  Digits digits;
  AnyOf masks;
};

/// Whether zeros in an operand leave the result and the derivatives finite.
bool toleratesZeros(mlir::Operation *op);

/// [batch, 1, positions, 1] of a tensor that attention takes or gives.
Shape positionsOf(mlir::Value tensor);

class LiveRows {
public:
  /// It may leave unused ops in the entry.
  explicit LiveRows(mlir::func::FuncOp entry);

  /// Null if all of the result is needed. Otherwise the op can do without the other rows of its
  /// operands, and it `worksOnRows` or `toleratesZeros`.
  const Live *of(mlir::Operation *op) const;
  /// Whether it could be given only the live rows, side by side.
  bool worksOnRows(mlir::Operation *op) const;

  /// A vector with an element for each row.
  graph::Expr build(const AnyOf &any, graph::ExprBuilder &b) const { return masks.build(any, b); }

private:
  /// Without rows, all of a value is needed.
  using Demand = std::optional<Live>;

  void visit(mlir::Operation *op);
  void widenTails(mlir::func::FuncOp entry);
  const Live *rowsOfProducers(mlir::Operation *op) const;
  Demand wantedOf(mlir::Operation *op);
  Demand demandOn(mlir::OpOperand &operand, const Live *wanted);
  Demand hiddenRows(mlir::OpOperand &operand);
  Demand throughSlice(graph::SliceOp slice, const Live *wanted);
  Demand throughGather(graph::GatherOp gather, const Live *wanted);
  Demand throughAttention(mlir::OpOperand &operand, const Live *wanted);
  Demand unmaskedKeys(graph::AttentionOp attention, mlir::Value keys);
  /// The elements of `tensor` at which `numbers`, seen as `shape` and broadcast, equals `number`,
  /// or else differs from it.
  Demand where(mlir::Value tensor, llvm::ArrayRef<Size> shape, mlir::Value numbers, int64_t number,
               bool equals);

  RowMasks masks;
  llvm::DenseMap<mlir::Value, Demand> demands;
  llvm::DenseMap<mlir::Operation *, Live> partial;
  /// The part of each mask of attention that varies only along the keys; null if there is none.
  llvm::DenseMap<mlir::Value, mlir::Value> keyMasks;
};

} // namespace berth::rows
