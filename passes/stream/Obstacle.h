// Obstacle: what keeps a tensor from being made and used up a piece at a time.

#pragma once

#include "mlir/IR/Value.h"

#include <optional>

namespace berth::stream {

struct Obstacle {
  enum class Kind : uint8_t {
    /// The op's result at one position along the axis depends on others.
    Mixes,
    /// The op also reads what is known only after the last piece, such as a mean.
    WaitsForAll,
    /// The op reads the pieces along two axes at once.
    ReadsAcross,
    /// No piece size suits both the op and those before it.
    Uneven,
    /// Nothing stops a loop, but what it hands on is as large as the tensor.
    NoGain,
  };

  Kind kind;
  mlir::Operation *op;
};

/// What the stream pass meets when it tries a loop over that axis of a tensor of a bound entry.
std::optional<Obstacle> findObstacle(mlir::OpResult tensor, int64_t axis);

} // namespace berth::stream
