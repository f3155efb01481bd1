// What convolution and pooling share: the geometry of a sliding window, and the step from a
// model's [batch, channels, positions...] to the routines' [batch, height, width, channels].
//
// That step is made of views. Kernels store their results as routines want to read them, so a
// network of convolutions stays channels-last throughout, with no copies between its layers.

#pragma once

#include "dialects/graph/GraphOps.h"

namespace berth::graph {

/// Each member has a number for each spatial axis.
struct Window {
  template <typename Op>
  Window(Op op, llvm::ArrayRef<int64_t> size)
      : size(size), stride(given(op.getStride(), 1)), before(given(op.getBefore(), 0)),
        after(given(op.getAfter(), 0)), dilation(given(op.getDilation(), 1)) {}

  /// Appends the result's type: `input`, with `channels` and a position for each window.
  mlir::LogicalResult infer(std::optional<mlir::Location> loc, mlir::Value input, Size channels,
                            bool transposed, llvm::SmallVectorImpl<mlir::Type> &types) const;

  /// One of the routines behind convolution and pooling.
  template <typename Op>
  Op routine(mlir::ImplicitLocOpBuilder &b, mlir::TypeRange types,
             mlir::ValueRange operands) const {
    return Op::create(b, types, operands, attributes(b));
  }

  Integers size;
  Integers stride;
  Integers before;
  Integers after;
  Integers dilation;

private:
  Integers given(std::optional<llvm::ArrayRef<int64_t>> numbers, int64_t otherwise) const {
    return numbers ? Integers(*numbers) : Integers(size.size(), otherwise);
  }
  llvm::SmallVector<mlir::NamedAttribute> attributes(mlir::Builder &b) const;
};

/// Whether `tensor` has two leading axes, and one or two spatial ones; if not, says why.
mlir::LogicalResult verifySpatial(std::optional<mlir::Location> loc, mlir::Value tensor,
                                  llvm::StringRef role);

/// One of the two layers, or of the three routines behind them.
inline bool isConvolution(mlir::Operation *op) {
  return llvm::isa<ConvolutionOp, TransposedConvolutionOp, ConvolutionForwardOp,
                   ConvolutionInputGradientOp, ConvolutionWeightGradientOp>(op);
}

/// With a height of 1, if `x` has only one spatial axis.
Expr planar(Expr x);
Expr channelsLast(Expr x);
TensorType channelsLastType(mlir::Value x);
/// Undoes `channelsLast(like)`.
Expr channelsFirst(Expr images, mlir::Value like);

/// A call with the op's window as its settings, which reads these operands row-major.
RoutineCall windowCall(mlir::Operation *op, llvm::StringRef callee, unsigned operands);

} // namespace berth::graph
