// Pieces: computes a run of a tensor's rows from runs of what it is made of.

#pragma once

#include "dialects/graph/Formulas.h"
#include "passes/stream/Cut.h"

namespace berth::offload {

/// How a tensor of state divides along its first axis. The last piece may be short.
struct Division {
  /// Into pieces of at most `limit` bytes, if rows allow. Null unless there would be several.
  static std::optional<Division> of(TensorType type, int64_t limit);

  /// Whether an axis of this size divides at the same places.
  bool fits(Size size) const;
  /// Whether the pieces of a binding of this type are runs of bytes that start aligned.
  bool fits(TensorType type) const;

  int64_t rows = 0;
  int64_t step = 0;
};

/// Builds one piece of some values.
class PieceBuilder {
public:
  /// Inserts before `place`. Ops that `isRebuilt` are computed again in pieces, and the results of
  /// any others are sliced.
  PieceBuilder(mlir::Operation *place, Division division, int64_t firstRow,
               llvm::function_ref<bool(mlir::Operation *)> isRebuilt)
      : b(place), division(division), firstRow(firstRow), isRebuilt(isRebuilt), place(place),
        before(place->getPrevNode()) {}

  /// Where the piece starts and ends along an axis of this size.
  int64_t start(Size size) const { return scaled(firstRow, size); }
  int64_t stop(Size size) const {
    return scaled(std::min(firstRow + division.step, division.rows), size);
  }

  /// With `Cut::whole`, the value itself.
  graph::Expr of(mlir::Value value, int64_t axis);
  llvm::SmallVector<mlir::Value> operandsOf(mlir::Operation *op, const stream::Cut &cut);
  TensorType typeOf(mlir::Value value, int64_t axis) const;
  /// Indices into an axis of this size, as they count within the piece, and whether each is in it.
  std::pair<graph::Expr, graph::Expr> localize(mlir::Value indices, Size size);

  graph::ExprBuilder b;

private:
  int64_t scaled(int64_t row, Size size) const;
  graph::Expr build(mlir::Value value, int64_t axis);

  Division division;
  int64_t firstRow;
  llvm::function_ref<bool(mlir::Operation *)> isRebuilt;
  mlir::Operation *place;
  /// The op before all that this has built, if any.
  mlir::Operation *before;
  llvm::DenseMap<std::pair<mlir::Value, int64_t>, mlir::Value> known;
};

} // namespace berth::offload
