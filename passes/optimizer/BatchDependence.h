// How each value of an entry would change if other samples were joined to its batch.

#pragma once

#include "passes/autodiff/GradientFlow.h"

namespace berth::optimizer {

/// What a mean divides by.
struct Count {
  /// A scalar that the call computes, such as its number of labels. Null if the count is `full`.
  mlir::Value value;
  /// How many positions were counted.
  Size full;
};

struct BatchDependence {
  enum Kind : uint8_t {
    Fixed,   ///< Not at all.
    Rows,    ///< Each sample has elements of its own.
    Shares,  ///< The same, divided by a count: their sum is a mean.
    Sum,     ///< The samples' terms add up.
    Mean,    ///< Such sums, each divided by one of `counts`.
    Inverse, ///< Something fixed, divided by a count.
    Other,   ///< In a way that the calls' own values do not determine.
  };
  Kind kind = Fixed;
  /// For rows: the elements from one sample to the next, if that is known, or else 0.
  Size stride = 0;
  /// Whether the batch lies along two axes, as in a table of similarities.
  bool pairsSamples = false;
  /// For a sum: the elements that each of its own adds up.
  Size terms = 1;
  /// For rows and sums: whether they were divided by a constant that follows the batch's size.
  std::optional<Size> divisor = {};
  llvm::SmallVector<Count, 1> counts = {};
  /// Where it first came to be a sum or `Other`, or to depend on the batch as a whole.
  mlir::Operation *cause = nullptr;
};

/// The number in a constant, seen through views and casts.
std::optional<double> constantIn(mlir::Value value);

class BatchDependences {
public:
  /// The batch is the first axis of the first input that has one.
  BatchDependences(mlir::func::FuncOp entry, const autodiff::GradientFlow &flow,
                   const autodiff::GradientSources &sources);

  BatchDependence of(mlir::Value value) const { return known.lookup(value); }
  /// The count that a divisor stands for, without a guard against zero. It need not be a sum.
  std::optional<Count> countIn(mlir::Value divisor) const;
  /// Builds it as an f64 scalar.
  graph::Expr valueOf(Count count, graph::ExprBuilder &b) const;
  /// The axis of a value with rows along which they lie, if that is known.
  std::optional<int64_t> batchAxisOf(mlir::Value value) const;

private:
  BatchDependence follow(mlir::Operation *op) const;
  BatchDependence followRows(mlir::Operation *op) const;
  BatchDependence followSums(mlir::Operation *op) const;
  std::optional<BatchDependence> followScaling(mlir::Operation *op) const;
  BatchDependence divide(BatchDependence x, double divisor, bool isWrittenSo) const;
  std::optional<Size> strideAfter(mlir::OpOperand &operand) const;
  bool reducesBatch(mlir::Operation *op) const;
  bool hasGradient(mlir::Value value) const { return learned.contains(value); }

  Size batch = 1;
  /// The symbols of the inputs. Any other counts what a mask selects.
  llvm::SmallVector<const Atom *> given;
  /// The sizes of the inputs' other axes, and their products.
  Shape sampleSizes = {1};
  llvm::DenseSet<mlir::Value> learned;
  llvm::DenseMap<mlir::Value, BatchDependence> known;
};

} // namespace berth::optimizer
