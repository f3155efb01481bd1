// Stores booleans eight to a byte, using only ordinary graph ops.
//
// One axis is cut into eight runs, and run k goes into bit k. Neighbouring elements so stay in
// neighbouring bytes, and both directions vectorize like any other elementwise work.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::autodiff {

/// Whether `value` is booleans, and enough of them to repay a kernel.
bool isWorthPacking(mlir::Value value);

graph::Expr packBits(graph::Expr booleans);
graph::Expr unpackBits(graph::Expr bytes, llvm::ArrayRef<Size> shape);

} // namespace berth::autodiff
