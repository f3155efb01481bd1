// AssignBuffers: gives each result of a launch a place.
//
// Expects: entries of launches, in their final order.
// Ensures: a value that a binding must hold is computed into it, unless that would destroy what is
//   still to be read, or change state before the last check: then it is copied there at the end.
//   An accumulator also holds the sums that lead up to its value.
//   Any other result replaces an operand that dies in its launch, if the kernel allows, or gets a
//   buffer of its own. That of a store lies away.

#define GEN_PASS_DEF_ASSIGNBUFFERS
#include "passes/Passes.h"
#include "passes/buffers/DirectWrites.h"
#include "passes/kernels/KernelTable.h"

using namespace mlir;

namespace berth::buffers {
namespace {

OwningOpRef<Operation *> copyKernel(Location loc, TensorType type) {
  ImplicitLocOpBuilder b(loc, loc.getContext());
  auto kernel = plan::FusedOp::create(b, "copy", b.getFunctionType(type, type),
                                      Shape{type.getNumElements()}, Shape());
  b.setInsertionPointToEnd(&kernel.getBodyRegion().emplaceBlock());
  Value element = plan::LoadOp::create(b, type.getElementType(), 0, Shape{1}, 0, Value(), Value());
  plan::StoreOp::create(b, element, 0, Shape{1});
  return kernel.getOperation();
}

class BufferAssigner {
public:
  BufferAssigner(plan::EntryOp entry, kernels::KernelTable &kernels)
      : entry(entry), kernels(kernels), oldValues(entry) {
    for (auto launch : entry.getOps<plan::LaunchOp>())
      if (kernels.kernelOf(launch).canFault())
        lastCheck = launch;
  }

  void run() {
    auto writes = llvm::to_vector(entry.getOps<plan::WriteOp>());
    // By the end, the binding that such a value is read from may have changed.
    for (plan::WriteOp write : writes)
      if (auto read = write.getValue().getDefiningOp<plan::ReadOp>())
        copyBefore(read->getNextNode(), write);
    // Decide first: each new op makes the block number its ops again.
    for (plan::WriteOp write : writes)
      addHomes(write);
    for (plan::WriteOp write : writes)
      if (homes.lookup(write.getValue()) != write)
        copyAtEnd(write);

    for (auto launch : entry.getOps<plan::LaunchOp>())
      for (Value input : launch.getInputs())
        lastReaders[input] = launch;
    for (auto launch : entry.getOps<plan::LaunchOp>())
      assign(launch);
  }

private:
  /// Whether the launch that makes `result` is done with `input` wherever it writes.
  bool mayReplace(OpResult result, Value input) const {
    auto launch = cast<plan::LaunchOp>(result.getOwner());
    return llvm::all_of(llvm::enumerate(launch.getInputs()), [&](auto operand) {
      return operand.value() != input ||
             kernels.kernelOf(launch).mayOverwrite(result.getResultNumber(), operand.index());
    });
  }

  void addHomes(plan::WriteOp write) {
    plan::Role role = kernels.symbols.lookup<plan::BindingOp>(write.getBinding()).getRole();
    auto reads = oldValues.under(write);
    auto replaces = [&](OpResult result, Value input) { return mayReplace(result, input); };
    if (canWriteDirectly(write, role, reads, lastCheck, replaces) &&
        homes.try_emplace(write.getValue(), write).second)
      for (Value sum : findPartialSums(write, role, reads, lastCheck, replaces))
        homes[sum] = write;
  }

  void copyBefore(Operation *place, plan::WriteOp write) {
    OpBuilder b(place);
    Value value = write.getValue();
    value = kernels.launch(b, write.getLoc(), copyKernel(write.getLoc(), typeOf(value)), value)
                .getResult(0);
    write.getValueMutable().assign(value);
  }

  void copyAtEnd(plan::WriteOp write) {
    Operation *end = entry.front().getTerminator();
    copyBefore(end, write);
    write->moveBefore(end);
    homes[write.getValue()] = write;
  }

  Value dyingBuffer(OpResult result, ArrayRef<Value> taken) const {
    auto launch = cast<plan::LaunchOp>(result.getOwner());
    for (Value input : launch.getInputs()) {
      Value buffer = arenaBuffers.lookup(input);
      if (buffer && lastReaders.lookup(input) == launch && bytesOf(input) == bytesOf(result) &&
          !llvm::is_contained(taken, buffer) && mayReplace(result, input))
        return buffer;
    }
    return {};
  }

  void assign(plan::LaunchOp launch) {
    ImplicitLocOpBuilder b(launch.getLoc(), launch);
    Type type = b.getType<plan::BufferType>();
    auto transfer = dyn_cast<plan::TransferOp>(*kernels.kernelOf(launch));
    bool isAway = transfer && transfer.getMotion() == plan::Motion::store;
    auto allocate = [&](int64_t bytes) -> Value {
      return plan::AllocOp::create(b, type, bytes, DenseI64ArrayAttr(), IntegerAttr(), isAway);
    };
    SmallVector<Value> buffers;
    for (OpResult result : launch.getResults()) {
      if (plan::WriteOp home = homes.lookup(result)) {
        buffers.push_back(plan::BoundOp::create(b, type, home.getBinding(), home.getOffset()));
        continue;
      }
      Value buffer = dyingBuffer(result, buffers);
      buffers.push_back(buffer ? buffer : allocate(bytesOf(result)));
      arenaBuffers[result] = buffers.back();
    }
    launch.getDestinationsMutable().assign(buffers);
    if (int64_t bytes = kernels.kernelOf(launch).getWorkspaceBytes(); bytes > 0)
      launch.getWorkspaceMutable().assign(allocate(bytes));
  }

  plan::EntryOp entry;
  kernels::KernelTable &kernels;
  plan::LaunchOp lastCheck;
  OldValues oldValues;
  DenseMap<Value, plan::WriteOp> homes;
  DenseMap<Value, plan::LaunchOp> lastReaders;
  DenseMap<Value, Value> arenaBuffers;
};

struct AssignBuffers : impl::AssignBuffersBase<AssignBuffers> {
  void transform() override {
    kernels::KernelTable kernels(getOperation());
    for (auto entry : getOperation().getOps<plan::EntryOp>())
      BufferAssigner(entry, kernels).run();
  }
};

} // namespace
} // namespace berth::buffers
