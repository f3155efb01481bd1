// WeightView: a matrix, as a model sees it through transposes, slices and casts.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::quantize {

struct WeightView {
  /// Evenly spaced positions along an axis of the matrix.
  struct Positions {
    int64_t first = 0;
    int64_t count = 0;
    int64_t step = 1;

    int64_t end() const { return first + (count - 1) * step + 1; }
  };

  /// Follows `value` back as far as it can. There is no view of what is not a matrix, or is empty.
  static std::optional<WeightView> of(mlir::Value value);

  mlir::Value matrix;
  Positions rows;
  Positions columns;
  /// Whether the view's rows are the matrix's columns.
  bool transposed = false;
};

/// Marks the parameters and bindings that hold codes or scales.
inline constexpr llvm::StringLiteral quantizedAttribute = "quantized";

/// On codes that the runtime makes, a dictionary that describes the weight that they are made from:
/// its `name`, `type`, `aliases` and `initializer`, the name of the `scales`, and `transposed`.
inline constexpr llvm::StringLiteral quantizedFromAttribute = "quantized_from";

} // namespace berth::quantize
