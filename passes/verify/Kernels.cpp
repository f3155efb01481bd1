// Checks each kernel alone: the strided accesses that it makes, against the sizes of its tensors.

#include "passes/verify/Checks.h"

#include "llvm/ADT/DynamicAPInt.h"

using namespace mlir;

namespace berth::verify {
namespace {

/// The elements `offset + sum(i * stride)`, for each `i` below its loop's size.
struct Access {
  struct Loop {
    int64_t stride, size;
    auto operator<=>(const Loop &) const = default;
  };

  Access(int64_t offset, ArrayRef<int64_t> sizes, ArrayRef<int64_t> strides) : offset(offset) {
    for (auto [stride, size] : llvm::zip_equal(strides, sizes))
      if (size != 1)
        loops.push_back({stride, size});
  }

  bool operator==(const Access &) const = default;

  bool isEmpty() const {
    return llvm::any_of(loops, [](Loop loop) { return loop.size <= 0; });
  }

  int64_t offset;
  SmallVector<Loop> loops;
};

int64_t sizeOf(Type tensor) { return cast<ShapedType>(tensor).getNumElements(); }

LogicalResult checkInside(Operation *op, const Access &access, Type tensor) {
  if (access.isEmpty())
    return success();
  // Unbounded integers, so that no wild stride can wrap round into range.
  llvm::DynamicAPInt lowest(access.offset), highest(access.offset);
  for (auto [stride, size] : access.loops)
    (stride < 0 ? lowest : highest) += llvm::DynamicAPInt(stride) * (size - 1);
  if (lowest >= 0 && highest < sizeOf(tensor))
    return success();
  std::string reach;
  llvm::raw_string_ostream(reach) << lowest << " to " << highest;
  return op->emitOpError("reaches elements ")
         << reach << " of " << tensor << ", which has " << sizeOf(tensor);
}

/// A result's bytes held something else before, so none of them may be left as it was.
LogicalResult checkFills(Operation *op, Access access, Type tensor) {
  llvm::erase_if(access.loops, [](Access::Loop loop) { return loop.stride == 0; });
  if (failed(checkInside(op, access, tensor)))
    return failure();
  int64_t filled = 0;
  if (access.offset == 0 && !access.isEmpty()) {
    llvm::sort(access.loops);
    filled = 1;
    for (auto [stride, size] : access.loops)
      if (stride == filled)
        filled *= size;
  }
  if (filled != sizeOf(tensor))
    return op->emitOpError("does not set each of the ")
           << sizeOf(tensor) << " elements of " << tensor << " once";
  return success();
}

} // namespace

LogicalResult checkKernel(plan::FusedOp kernel) {
  FunctionType signature = kernel.getSignature();
  SmallVector<int64_t> sizes(kernel.getRows());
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
  ArrayRef<Access> operands = ArrayRef(accesses).take_front(signature.getNumInputs());
  ArrayRef<Access> results = ArrayRef(accesses).take_back(signature.getNumResults());

  for (auto [access, type] : llvm::zip_equal(operands, signature.getInputs()))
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
