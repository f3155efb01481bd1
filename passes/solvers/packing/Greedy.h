// Greedy placement, tried in several orders.

#pragma once

#include "passes/solvers/packing/Problem.h"

namespace berth::solvers::packing {

/// The lowest of the trials, which end at one that reaches `goal`. Gaps can be so many that looking
/// through them takes quadratic time: once `work` is spent, each buffer just goes on top.
/// `fixed` is empty, or has for each buffer the offset that it must keep, if any.
Placement placeGreedily(const Problem &problem, int64_t goal, int64_t work,
                        std::span<const std::optional<int64_t>> fixed = {});

} // namespace berth::solvers::packing
