// What the search must know of PadProducts.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::kernels {

/// The least room with which the product is padded; 0 if it never is.
int64_t roomToPad(graph::GemmOp gemm, bool allInTf32, int64_t capability);

} // namespace berth::kernels
