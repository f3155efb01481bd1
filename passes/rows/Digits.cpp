#include "passes/rows/Digits.h"

using namespace mlir;

namespace berth::rows {

static void append(Digits &digits, Digit next) {
  if (!digits.empty() && digits.back().stride == next.count * next.stride)
    digits.back() = {digits.back().count * next.count, next.stride};
  else if (next.count != 1)
    digits.push_back(next);
}

Size countOf(const Digits &digits) {
  return llvm::product_of(llvm::map_to_vector(digits, std::mem_fn(&Digit::count)));
}

Digits digitsOf(ArrayRef<Size> narrow, ArrayRef<Size> shape) {
  Digits digits;
  Shape strides = stridesOf(shape);
  for (auto [count, stride] : llvm::zip_equal(narrow, ArrayRef(strides).take_back(narrow.size())))
    append(digits, {count, stride});
  return digits;
}

std::optional<Digits> digitsIn(OpOperand &operand, const Digits &ofResult) {
  Operation *op = operand.getOwner();
  auto described = dyn_cast<graph::HasAxes>(op);
  if (!described || isa<graph::ReshapeOp>(op))
    return described ? std::optional(ofResult) : std::nullopt;
  graph::AxisSignature signature = described.getAxisSignature();
  unsigned number = operand.getOperandNumber();
  ArrayRef<Size> shape = shapeOf(op->getResult(0));
  Shape strides = stridesOf(shape);

  Digits found;
  for (auto [count, stride] : ofResult)
    for (int64_t axis = 0; axis < std::ssize(shape) && count != 1; ++axis) {
      // The digit's outermost part that is left, if this axis holds it.
      Size top = count * stride;
      if (shape[axis] == 1 || top == strides[axis] || !top.isMultipleOf(strides[axis]))
        continue;
      Size bottom = stride.isMultipleOf(strides[axis]) ? stride : strides[axis];
      const auto &factors = signature.result(0)[axis];
      int64_t own =
          llvm::find(signature.operand(number), factors) - signature.operand(number).begin();
      if (!bottom.isMultipleOf(stride) || !(shape[axis] * strides[axis]).isMultipleOf(top) ||
          factors.empty() || own == rankOf(operand.get()) ||
          shapeOf(operand.get())[own] != shape[axis] || signature.undivided({number, own}) != 1)
        return std::nullopt;
      append(found,
             {top / bottom, bottom / strides[axis] * stridesOf(shapeOf(operand.get()))[own]});
      count = bottom / stride;
    }
  return countOf(found) == countOf(ofResult) ? std::optional(found) : std::nullopt;
}

} // namespace berth::rows
