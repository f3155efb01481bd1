// Checks each kernel alone: the strided accesses that it makes, against the sizes of its tensors.
// Where sizes vary, each claim is proved for all of them.

#include "passes/verify/Checks.h"

using namespace mlir;

namespace berth::verify {
namespace {

/// The elements `offset + sum(i * stride)`, for each `i` below its loop's size.
struct Access {
  struct Loop {
    Size stride, size;
    bool operator==(const Loop &) const = default;
  };

  Access(Size offset, ArrayRef<Size> sizes, ArrayRef<Size> strides) : offset(offset) {
    for (auto [stride, size] : llvm::zip_equal(strides, sizes))
      if (size != 1)
        loops.push_back({stride, size});
  }

  bool operator==(const Access &) const = default;

  bool isEmpty() const {
    return llvm::any_of(loops, [](Loop loop) { return loop.size.highest() <= 0; });
  }

  Size offset;
  SmallVector<Loop> loops;
};

Size sizeOf(Type tensor) { return cast<TensorType>(tensor).getNumElements(); }

LogicalResult checkInside(Operation *op, const Access &access, Type tensor) {
  if (access.isEmpty())
    return success();
  Size lowest = access.offset, highest = access.offset;
  double magnitude = access.offset.magnitude();
  for (auto [stride, size] : access.loops) {
    if (size.lowest() < 0 || (stride.lowest() < 0 && stride.highest() > 0))
      return op->emitOpError("takes ") << size << " steps of " << stride << ", whose signs vary";
    (stride.lowest() < 0 ? lowest : highest) += stride * (size - 1);
    magnitude += stride.magnitude() * (size - 1).magnitude();
  }
  // No wild stride may wrap round into range.
  if (magnitude > 0x1p61)
    return op->emitOpError("reaches far outside ") << tensor;
  // A loop that takes no step reaches nothing, so the proof may count on one step of each.
  Size spare = sizeOf(tensor) - 1 - highest;
  SmallVector<Size> positive;
  for (Access::Loop loop : access.loops)
    positive.push_back(loop.size);
  if (lowest.lowestWhere(positive) >= 0 && spare.lowestWhere(positive) >= 0)
    return success();
  return op->emitOpError("reaches elements ")
         << lowest << " to " << highest << " of " << tensor << ", which has " << sizeOf(tensor);
}

/// A result's bytes held something else before, so none of them may be left as it was.
LogicalResult checkFills(Operation *op, Access access, Type tensor) {
  llvm::erase_if(access.loops, [](Access::Loop loop) { return loop.stride == 0; });
  if (failed(checkInside(op, access, tensor)))
    return failure();
  Size filled = access.offset == 0 && !access.isEmpty() ? 1 : 0;
  while (filled != 0) {
    auto *next =
        llvm::find_if(access.loops, [&](Access::Loop loop) { return loop.stride == filled; });
    if (next == access.loops.end())
      break;
    filled *= next->size;
    access.loops.erase(next);
  }
  if (filled != sizeOf(tensor))
    return op->emitOpError("does not set each of the ")
           << sizeOf(tensor) << " elements of " << tensor << " once";
  return success();
}

} // namespace

LogicalResult checkKernel(plan::FusedOp kernel) {
  FunctionType signature = kernel.getSignature();
  Shape sizes(kernel.getRows());
  llvm::append_range(sizes, kernel.getLanes());

  for (plan::LoadOp load : kernel.getOps<plan::LoadOp>())
    if (!load.getGuard() && !load.getShift() &&
        failed(checkInside(load, {load.getOffset(), sizes, load.getStrides()},
                           signature.getInput(load.getSource()))))
      return failure();

  SmallVector<int> stores(signature.getNumResults());
  for (plan::StoreOp store : kernel.getOps<plan::StoreOp>()) {
    ++stores[store.getDestination()];
    if (failed(checkFills(store, {0, sizes, store.getStrides()},
                          signature.getResult(store.getDestination()))))
      return failure();
  }
  for (auto [result, count] : llvm::enumerate(stores))
    if (count != 1)
      return kernel.emitOpError("has ") << count << " stores to result " << result << ", not 1";
  return success();
}

LogicalResult checkKernel(plan::RoutineOp kernel) {
  FunctionType signature = kernel.getSignature();
  SmallVector<Access> accesses;
  for (Attribute entry : kernel.getViews())
    if (auto view = dyn_cast<plan::ViewAttr>(entry))
      accesses.emplace_back(view.getOffset(), view.getSizes(), view.getStrides());
  ArrayRef<Access> operands = ArrayRef(accesses).drop_back(signature.getNumResults());
  ArrayRef<Access> results = ArrayRef(accesses).take_back(signature.getNumResults());

  for (auto [access, type] : llvm::zip_first(operands, signature.getInputs()))
    if (failed(checkInside(kernel, access, type)))
      return failure();
  for (auto [access, type] : llvm::zip_equal(results, signature.getResults()))
    if (failed(checkFills(kernel, access, type)))
      return failure();

  // Routines work in place only on an operand that is exactly their result.
  for (auto [operand, access] : llvm::enumerate(operands))
    if (!results.empty() && kernel.mayOverwrite(0, operand) && access != results.front())
      return kernel.emitOpError("claims to overwrite operand ")
             << operand << ", but views it otherwise than its result";
  return success();
}

} // namespace berth::verify
