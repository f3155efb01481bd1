// In which of its operands an op is linear.

#pragma once

#include "passes/autodiff/GradientFlow.h"

namespace berth::optimizer {

enum class Linearity : uint8_t {
  None,
  Additive, ///< In all of its float operands together, as a sum is.
  Product,  ///< In each operand alone; a quotient only in the first.
};

Linearity linearityOf(mlir::Operation *op);

/// The first op of the model's own backward that hands on a gradient which is not linear in the
/// cotangents. Null if there is none.
mlir::Operation *findNonlinearDerivative(const autodiff::GradientFlow &flow);

} // namespace berth::optimizer
