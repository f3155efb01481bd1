// The masks of attention: values that broadcast to [batch, heads, queries, keys].

#pragma once

#include "dialects/graph/Formulas.h"

namespace berth::graph {

/// Whether each element of the result comes from the same query and key of the one operand.
bool keepsScoresInPlace(mlir::Operation *op);
/// What such an op makes of `part`, which broadcasts to its operand, but with the scores of `part`.
Expr viewLike(mlir::Operation *op, Expr part);

/// The operands of graph.attention_forward. Any may be null.
struct SplitMask {
  mlir::Value mask, queryTags = {}, keyTags = {};
  mlir::IntegerAttr relations = {};
};

/// A mask that only compares numbers of each query with numbers of each key, as that of packed
/// documents does, becomes tags and a mask of keys. Any other stays whole.
SplitMask splitMask(mlir::Value mask, mlir::ImplicitLocOpBuilder &builder);

} // namespace berth::graph
