// The band that an attention mask stays within, and what remains of the mask there.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::simplify {

struct Masking {
  mlir::Value mask; ///< Null if none remains.
  runtime::AttentionBand band;
};

/// Builds before `op`, which has a mask and scores, and leaves it as it is.
Masking findBand(graph::AttentionOp op);

} // namespace berth::simplify
