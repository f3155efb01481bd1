// Fences: the ops that will be given only their live rows.
//
// A fence is a connected set of ops that work on the same rows. Gathering and spreading those pays
// only for a product, so a fence has one, unless it must keep out the zeros that another leaves.

#pragma once

#include "passes/rows/LiveRows.h"

#include "llvm/ADT/MapVector.h"

namespace berth::rows {

class Fences {
public:
  /// The width of a row in each operand that has the rows.
  using Widths = llvm::SmallVector<std::optional<Size>, 3>;

  Fences(mlir::func::FuncOp entry, const LiveRows &live);

  /// In the entry's order.
  const llvm::MapVector<mlir::Operation *, Widths> &members() const { return inside; }
  /// Whether `other` is a member with the rows of `member`.
  bool isBeside(mlir::Operation *other, mlir::Operation *member) const;
  /// Whether their products are a fair share of the work, and take `fewestFlops` on average.
  bool areWorthwhile(double fewestFlops) const;

private:
  void admit(mlir::Operation *op);
  void dropIdleFences();

  mlir::func::FuncOp entry;
  const LiveRows &live;
  llvm::MapVector<mlir::Operation *, Widths> inside;
};

} // namespace berth::rows
