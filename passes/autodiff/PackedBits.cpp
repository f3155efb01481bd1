#include "passes/autodiff/PackedBits.h"

#include "dialects/graph/Formulas.h"

using namespace mlir;

namespace berth::autodiff {

using graph::Expr;

namespace {

constexpr int64_t bitsPerByte = 8;

/// How booleans of one shape are cut up.
struct Runs {
  explicit Runs(ArrayRef<Size> original) : padded(original) {
    const auto *divisible =
        llvm::find_if(original, [](Size n) { return n.isMultipleOf(bitsPerByte); });
    if (divisible != original.end())
      axis = divisible - original.begin();
    else
      padded = {llvm::product_of(original).ceilDiv(bitsPerByte) * bitsPerByte};
    split = padded;
    split[axis] /= bitsPerByte;
    split.insert(split.begin() + axis, bitsPerByte);
  }

  /// The bit of each run, in a shape that broadcasts to `split`. It is computed, as a constant that
  /// differs by position would need a binding, and those have all been declared by now.
  Expr bits(Expr beside) const {
    auto single = TensorType::get(Shape(split.size() - axis, 1), beside.getBuilder().getI8Type());
    SmallVector<Value> bits;
    for (int64_t run = 0; run < bitsPerByte; ++run)
      bits.push_back(beside.make<graph::ConstantOp>(
          DenseElementsAttr::get(single, static_cast<int8_t>(1 << run))));
    return beside.make<graph::ConcatOp>(bits, 0);
  }

  /// The original shape, or if eight divides none of its axes, a vector a little longer.
  Shape padded;
  /// `padded`, with an axis of runs at `axis`.
  Shape split;
  int64_t axis = 0;
};

} // namespace

bool isWorthPacking(Value value) {
  constexpr int64_t fewest = 256;
  return getElementTypeOrSelf(value).isInteger(1) && maxElementsOf(value) >= fewest;
}

Expr packBits(Expr booleans) {
  Runs runs(booleans.shape());
  Size count = elementsOf(booleans);
  if (Size spare = llvm::product_of(runs.padded) - count; spare != 0)
    booleans = booleans.make<graph::PadOp>(Value(booleans.reshape(count)), 0, 0, spare);
  return select(booleans.reshape(runs.split), runs.bits(booleans), 0)
      .along<graph::SumOp>(runs.axis);
}

Expr unpackBits(Expr bytes, ArrayRef<Size> shape) {
  Runs runs(shape);
  Expr booleans = ((bytes & runs.bits(bytes)) != 0).reshape(runs.padded);
  if (Size count = llvm::product_of(shape); count != elementsOf(booleans))
    booleans = booleans.slice(0, 0, count);
  return booleans.reshape(shape);
}

} // namespace berth::autodiff
