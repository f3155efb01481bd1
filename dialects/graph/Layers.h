// Formulas that a layer's expansion and its derivative share. Both must build the very same ops,
// so that CSE leaves one copy.

#pragma once

#include "dialects/graph/Formulas.h"

namespace berth::graph {

Size countAlong(Expr x, llvm::ArrayRef<int64_t> axes);
Expr centered(Expr x, llvm::ArrayRef<int64_t> axes);

/// The factor by which the op scales `x`.
Expr inverseDeviation(NormalizeOp op, Expr x);
Expr inverseDeviation(RmsNormalizeOp op, Expr x);

/// Whether each logit is its row's label.
Expr isLabel(CrossEntropyOp op, Expr logits);
/// `perRow`, with zeros for ignored rows.
Expr unlessIgnored(CrossEntropyOp op, Expr perRow);

/// How many elements are true, as a scalar.
Expr countTrue(Expr mask);
/// For each element in row-major order, how many before it are true.
Expr ranksAmongTrue(Expr mask);
/// The positions of the `count` that are true, from those ranks.
Expr positionsOfTrue(Expr mask, Expr ranks, Size count);

AttentionForwardOp attend(AttentionOp op, mlir::ImplicitLocOpBuilder &builder);

/// Of any op of attention. A bound that hides no key is left open.
template <typename Op>
runtime::AttentionBand bandOf(Op op) {
  runtime::AttentionBand band;
  if (std::optional<llvm::ArrayRef<int64_t>> window = op.getWindow()) {
    if (window->front() < boundsOf(op.getQuery())[2] - 1)
      band.before = window->front();
    if (window->back() < boundsOf(op.getKey())[2] - 1)
      band.after = window->back();
  }
  return {band.before, op.getCausal() ? 0 : band.after};
}

} // namespace berth::graph
