// RoutineCall: how an op maps onto a routine of runtime/abi/Routines.h.

#pragma once

#include "dialects/Tensors.h"
#include "dialects/plan/PlanEnums.h"
#include "runtime/abi/AttentionBand.h"

#include "mlir/IR/Attributes.h"

#include <variant>

namespace berth::graph {

/// What a routine can read without a copy.
enum class Access : uint8_t {
  Strided,  ///< Any strides that are not negative.
  Matrices, ///< The last two axes are row- or column-major, as BLAS takes them.
  Rows,     ///< The last axis is contiguous, and its rows do not overlap.
  RowMajor, ///< Dense, in the order of its axes.
};

struct RoutineOperand {
  /// Null when an optional operand is absent.
  mlir::OpOperand *use = nullptr;
  Access access = Access::Strided;
  /// The shape that it is broadcast to, if any.
  std::optional<Shape> shape = std::nullopt;
  /// Stands in for its element type when it is absent.
  mlir::Type absentType = {};
  /// Whether result 0 may take its place, if they lie alike.
  bool overwritable = false;
};

/// The work of each plan::Family, in that order. A target sizes workspaces by these alone.
struct Multiplication {
  mlir::Value lhs, rhs, result;
  int64_t groups = 1;
};
struct QuantizedMultiplication {
  mlir::Value lhs, result;
  int64_t groups = 1;
};
struct Attending {
  mlir::Value query, key, value, mask, queryTags, keyTags;
  runtime::AttentionBand band;
  bool isBackward;
  std::optional<double> dropout;
};
struct Convolving {
  mlir::Value image, weight, features;
  bool isForWeight;
  bool isMatmul; ///< Its window is one pixel, and visits each.
};
using Work =
    std::variant<std::monostate, Multiplication, QuantizedMultiplication, Attending, Convolving>;

struct RoutineCall {
  llvm::StringRef callee;
  llvm::StringRef settingsType;
  Work work = {};
  llvm::SmallVector<mlir::NamedAttribute> settings;
  llvm::SmallVector<RoutineOperand> operands;
  /// For each result, the operand whose order of axes it follows, with the last axis kept
  /// innermost. Results past the end are row-major.
  llvm::SmallVector<unsigned> resultsLike = {};
  /// Not an integer, since nothing has yet checked that it fits one.
  double flops = 0;
  plan::Pacing pacing = plan::Pacing::phases;

  plan::Family family() const { return static_cast<plan::Family>(work.index()); }
};

/// Those of `results` sums of `terms` products each, at their bounds.
inline double flopsOfProducts(llvm::ArrayRef<Size> results, Size terms) {
  double flops = 2 * static_cast<double>(terms.atBounds());
  for (int64_t size : atBounds(results))
    flops *= static_cast<double>(size);
  return flops;
}

} // namespace berth::graph
