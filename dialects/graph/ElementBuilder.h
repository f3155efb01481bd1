// What an op needs in order to describe one element of its result inside a kernel.
//
// Positions are linear in the kernel's loop counters wherever possible, so that reading through
// any chain of views is a strided load.

#pragma once

#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinAttributeInterfaces.h"

#include "dialects/Tensors.h"

namespace berth::graph {

/// `offset`, plus each loop's counter times its stride, plus multiples of run-time values.
struct Index {
  /// `value` is an i64 in [0, bound).
  struct Variable {
    mlir::Value value;
    Size bound = 0;
    Size stride = 0;
    bool operator==(const Variable &) const = default;
  };

  Size offset = 0;
  Shape strides = {}; ///< Without trailing zeros.
  llvm::SmallVector<Variable, 1> variables = {};

  static Index counter(unsigned loop);
  static Index variable(mlir::Value value, Size bound) { return {0, {}, {{value, bound, 1}}}; }

  Index operator+(const Index &other) const;
  Index operator+(Size constant) const { return *this + Index{constant}; }
  Index operator*(Size factor) const;
  bool operator==(const Index &) const = default;
};

/// An index for each axis of a tensor.
using Position = llvm::SmallVector<Index, 4>;

Index linearize(llvm::ArrayRef<Index> position, llvm::ArrayRef<Size> shape);

/// The position in a tensor of `shape` that broadcasting takes to `position`.
Position unbroadcast(llvm::ArrayRef<Index> position, llvm::ArrayRef<Size> shape);

/// The part of index arithmetic that needs to know the loops' sizes.
class IndexAlgebra {
public:
  struct Division {
    Index quotient;
    Index remainder;
  };

  virtual ~IndexAlgebra() = default;
  virtual Division divide(const Index &index, Size divisor) = 0;

  Position delinearize(Index index, llvm::ArrayRef<Size> shape);
};

/// `number` as a constant of a scalar type.
mlir::TypedAttr scalarAttribute(mlir::Type type, double number);

class ElementBuilder : public IndexAlgebra {
public:
  explicit ElementBuilder(mlir::Location loc) : builder(loc, loc.getContext()) {}

  /// The scalar at `position`. Where `guard` is false the position may be out of range, and the
  /// answer is arbitrary.
  virtual mlir::Value element(mlir::Value tensor, llvm::ArrayRef<Index> position,
                              mlir::Value guard) = 0;
  virtual mlir::Value valueOf(const Index &index) = 0;
  /// Whether `lower <= index < upper`.
  virtual mlir::Value within(const Index &index, Size lower, Size upper) = 0;

  /// The element of each of a broadcasting op's operands.
  llvm::SmallVector<mlir::Value, 3> operandElements(mlir::Operation *op,
                                                    llvm::ArrayRef<Index> position);
  mlir::Value constant(mlir::Type type, double number);
  mlir::Value integer(int64_t number);
  mlir::Value size(Size size) {
    return size.isConstant() ? integer(size.lowest()) : valueOf(Index{size});
  }

  template <typename Op, typename... Arguments>
  mlir::Value make(Arguments &&...arguments) {
    return builder.createOrFold<Op>(std::forward<Arguments>(arguments)...);
  }

protected:
  mlir::ImplicitLocOpBuilder builder;
};

} // namespace berth::graph
