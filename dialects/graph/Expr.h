// Expr: a handle on a tensor value, from which to build more graph ops.

#pragma once

#include "dialects/Tensors.h"

#include "mlir/IR/Builders.h"

namespace berth::graph {

/// A tensor value, and the builder with which to make more from it.
class Expr {
public:
  Expr() = default;
  Expr(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}

  operator mlir::Value() const { return value; }
  bool isNull() const { return !value; }
  TensorType type() const { return typeOf(value); }
  llvm::ArrayRef<Size> shape() const { return shapeOf(value); }
  int64_t rank() const { return rankOf(value); }

  /// Another value, with the same builder.
  Expr of(mlir::Value other) const { return {*builder, other}; }
  mlir::ImplicitLocOpBuilder &getBuilder() const { return *builder; }

  template <typename Op, typename... Arguments>
  Expr make(Arguments &&...arguments) const {
    return of(builder->createOrFold<Op>(std::forward<Arguments>(arguments)...));
  }

  /// A constant with this value's element type.
  Expr filled(double number, llvm::ArrayRef<Size> shape = {}) const;
  /// A scalar with this value's element type.
  Expr number(Size size) const;
  /// Each element's position along `axis`, in a shape that broadcasts to this value's.
  Expr positions(int64_t axis) const;

  Expr cast(mlir::Type element) const;
  Expr reshape(llvm::ArrayRef<Size> shape) const;
  Expr unsqueeze(int64_t axis) const;
  Expr broadcast(llvm::ArrayRef<Size> shape) const;
  Expr transpose(llvm::ArrayRef<int64_t> order) const;
  /// Swaps the last two axes.
  Expr transpose() const;
  Expr slice(int64_t axis, Size start, Size stop, int64_t step = 1) const;
  /// As a matrix whose columns are the last axis.
  Expr rows() const;
  /// Undoes a broadcast from `shape` by summing.
  Expr sumTo(llvm::ArrayRef<Size> shape) const;

  /// A reduction that keeps its axes, with size 1.
  template <typename Op>
  Expr along(llvm::ArrayRef<int64_t> axes) const {
    return make<Op>(value, axes, /*keep=*/true);
  }

private:
  mlir::ImplicitLocOpBuilder *builder = nullptr;
  mlir::Value value;
};

class ExprBuilder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;
  /// Builds just before `op`, with its location.
  explicit ExprBuilder(mlir::Operation *op, Listener *listener = nullptr)
      : ImplicitLocOpBuilder(op->getLoc(), op, listener) {}

  Expr of(mlir::Value value) { return {*this, value}; }
  Expr filled(mlir::Type tensorType, double number);
};

} // namespace berth::graph
