// Chooses the sets of a split entry's results that get a backward of their own.

#pragma once

#include "passes/autodiff/GradientFlow.h"

namespace berth::autodiff {

/// Each set lists numbers of results whose cotangents reach one of `sources`. The first has all.
///
/// A few results get every subset. More would make too many, so each gets one set, with the results
/// that it is computed from: their work is its own, and a zero cotangent for them changes nothing.
/// Backward is linear, so a caller reaches any other subset by running several.
llvm::SmallVector<Integers> chooseResultSets(mlir::func::FuncOp entry, const GradientFlow &flow,
                                             const GradientSources &sources);

} // namespace berth::autodiff
