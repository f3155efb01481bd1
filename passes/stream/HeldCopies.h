// Backward redoes cheap work, such as the cast of a weight, so that forward need not keep it. A
// loop that spans both holds the two copies through every piece, which is worse than keeping one.

#pragma once

#include "dialects/plan/PlanOps.h"

namespace berth::stream {

/// Where `loop` reads equal tensors from outside, leaves only the first in use.
void mergeHeldCopies(plan::LoopOp loop);

} // namespace berth::stream
