// Selection: some rows of a tensor, said in a way that a reshape does not change.
//
// The elements, in row-major order, are seen as [any number, rows, width], and the same rows are
// taken from each block. `x[:, 0]` of a [4, 8, 16] takes 1 of 8 rows of width 16, and that stays
// true when the tensor becomes a [32, 16].

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::simplify {

struct Selection {
  /// What a slice or a gather takes from its first operand, if that is fewer than all rows.
  static std::optional<Selection> takenBy(mlir::Operation *op);

  /// The least selection found that holds both, if that is fewer than all rows.
  std::optional<Selection> unite(const Selection &other) const;
  /// The same rows, among those of a union that holds them.
  Selection within(const Selection &united) const;

  /// For each operand of an op and then each result, the same rows as these of `tensor`, which is
  /// numbered likewise. One that lacks them has none. There is no answer if the op mixes the rows.
  std::optional<llvm::SmallVector<std::optional<Selection>, 3>> through(mlir::Operation *op,
                                                                        unsigned tensor) const;

  /// The axes of `shape` that the choice of rows depends on, less those of size 1.
  Integers axesIn(llvm::ArrayRef<Size> shape) const;
  /// The shape of the rows. Where they span several axes, the first holds them all.
  Shape shapeIn(llvm::ArrayRef<Size> shape) const;
  /// Builds the rows, in that shape.
  graph::Expr takeFrom(graph::Expr tensor) const;

  bool operator==(const Selection &) const = default;

  Size rows = 0;
  Size width = 0;
  /// How many rows are taken: from `start` by `step`, unless there are `indices`.
  Size count = 0;
  Size start = 0;
  int64_t step = 1;
  mlir::Value indices = {};
  /// Rows and indices both come in this many groups, and an index counts from the start of its own.
  Size groups = 1;
};

} // namespace berth::simplify
