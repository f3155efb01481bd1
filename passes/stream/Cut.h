// Cut: one way to run an op in pieces, read from its axis signature.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::stream {

struct Cut {
  /// An operand that every piece needs all of, or a result that is the sum of the pieces'.
  static constexpr int64_t whole = -1;

  /// Each axis that is cut divides into this many equal runs, which correspond.
  Size parts = 1;
  Integers operandAxes;
  Integers resultAxes;
  /// An operand that must be added to the sum of the pieces just once.
  std::optional<unsigned> addend;

  bool sums() const { return llvm::is_contained(resultAxes, whole); }
};

/// The cut that takes an operand, or gives a result, in consecutive pieces along `axis`.
std::optional<Cut> cutAlong(mlir::OpOperand &operand, int64_t axis);
std::optional<Cut> cutAlong(mlir::OpResult result, int64_t axis);

/// Whether an op is too costly to do twice unnoticed: a matmul, convolution or attention.
bool isHeavy(mlir::Operation *op);

} // namespace berth::stream
