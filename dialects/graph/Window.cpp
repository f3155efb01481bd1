#include "dialects/graph/Window.h"

#include "dialects/graph/Inference.h"

using namespace mlir;

namespace berth::graph {

/// Small enough that no product with a size overflows.
constexpr int64_t largestSetting = int64_t{1} << 20;

LogicalResult verifySpatial(std::optional<Location> loc, Value tensor, StringRef role) {
  if (failed(verifyTensorType(loc, tensor.getType())))
    return failure();
  if (rankOf(tensor) != 3 && rankOf(tensor) != 4)
    return emitOptionalError(loc, "the ", role, " must have rank 3 or 4, not ", tensor.getType());
  if (llvm::any_of(shapeOf(tensor).drop_front(), [](Size size) { return size.lowest() == 0; }))
    return emitOptionalError(loc, "the ", role, " has an empty axis: ", tensor.getType());
  return success();
}

LogicalResult Window::infer(std::optional<Location> loc, Value input, Size channels,
                            bool transposed, SmallVectorImpl<Type> &types) const {
  ArrayRef<Size> positions = shapeOf(input).drop_front(2);
  auto isSound = [&](StringRef name, ArrayRef<int64_t> numbers, int64_t least) {
    if (numbers.size() != positions.size())
      return succeeded(emitOptionalError(loc, name, " [", numbers, "] needs a number for each of ",
                                         "the ", positions.size(), " spatial axes of ",
                                         input.getType()));
    for (int64_t number : numbers)
      if (number < least || number > largestSetting)
        return succeeded(
            emitOptionalError(loc, name, " must be from ", least, " to 2^20, not ", number));
    return true;
  };
  if (!isSound("window", size, 1) || !isSound("stride", stride, 1) ||
      !isSound("before", before, 0) || !isSound("dilation", dilation, 1) ||
      !isSound("after", after, transposed ? -largestSetting : 0))
    return failure();

  Shape shape = {shapeOf(input).front(), channels};
  for (auto [axis, count] : llvm::enumerate(positions)) {
    int64_t span = (size[axis] - 1) * dilation[axis] + 1;
    int64_t padding = before[axis] + after[axis];
    Size reached = (count - 1) * stride[axis] + span;
    if (transposed && reached.lowest() <= padding)
      return emitOptionalError(loc, "cropping ", padding, " of ", reached.lowest(),
                               " positions leaves none along axis ", axis + 2);
    if (!transposed && span > count.lowest() + padding)
      return emitOptionalError(loc, "a window that spans ", span, " does not fit in the ",
                               count.lowest() + padding, " padded positions along axis ", axis + 2);
    shape.push_back(transposed ? reached - padding
                               : (count + padding - span).floorDiv(stride[axis]) + 1);
  }
  types.push_back(typeOf(input).clone(shape));
  return verifyTensorType(loc, types.back());
}

SmallVector<NamedAttribute> Window::attributes(Builder &b) const {
  auto pair = [&](ArrayRef<int64_t> numbers, int64_t alongHeight) {
    return b.getDenseI64ArrayAttr({numbers.size() == 2 ? numbers[0] : alongHeight, numbers.back()});
  };
  return {{"window", pair(size, 1)},
          {"stride", pair(stride, 1)},
          {"before", pair(before, 0)},
          {"dilation", pair(dilation, 1)}};
}

Expr planar(Expr x) { return x.rank() == 3 ? x.unsqueeze(2) : x; }

Expr channelsLast(Expr x) { return planar(x).transpose({0, 2, 3, 1}); }

TensorType channelsLastType(Value x) {
  ArrayRef<Size> shape = shapeOf(x);
  return typeOf(x).clone({shape[0], shape.size() == 4 ? shape[2] : 1, shape.back(), shape[1]});
}

Expr channelsFirst(Expr images, Value like) {
  return images.transpose({0, 3, 1, 2}).reshape(shapeOf(like));
}

RoutineCall windowCall(Operation *op, StringRef callee, unsigned operands) {
  RoutineCall call = {.callee = callee,
                      .settingsType = "Window",
                      .settings = {{"size", op->getAttr("window")}},
                      .operands = {}};
  for (StringRef name : {"stride", "before", "dilation"})
    call.settings.emplace_back(name, op->getAttr(name));
  for (OpOperand &use : op->getOpOperands().take_front(operands))
    call.operands.push_back({&use, Access::RowMajor});
  return call;
}

} // namespace berth::graph
