// Digits: which row an element belongs to, said in a way that views do not change.
//
// The tokens of a [4, 8, 16] are one digit, of 32 positions that lie 16 apart. Once the heads come
// before them, as [4, 2, 8, 8], they are two: 4 positions 128 apart, and 8 positions 8 apart.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::rows {

/// `count` positions that lie `stride` elements apart, in row-major order.
struct Digit {
  Size count;
  Size stride;
  bool operator==(const Digit &) const = default;
};
/// The outermost first.
using Digits = llvm::SmallVector<Digit, 2>;

/// How many rows they tell apart.
Size countOf(const Digits &digits);

/// The digits of a tensor of `shape` along which one of `narrow`, which broadcasts to it, varies.
Digits digitsOf(llvm::ArrayRef<Size> narrow, llvm::ArrayRef<Size> shape);

/// The same rows in an operand. There is no answer if it lacks a digit, or the op mixes one.
std::optional<Digits> digitsIn(mlir::OpOperand &operand, const Digits &ofResult);

} // namespace berth::rows
