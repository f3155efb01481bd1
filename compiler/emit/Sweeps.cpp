#include "compiler/emit/Sweeps.h"

using namespace mlir;

namespace berth::emit {

SmallVector<Value> Sweep::values() const {
  SmallVector<Value> values;
  for (plan::ReduceOp reduction : reductions)
    values.push_back(reduction.getValue());
  for (plan::StoreOp store : stores)
    values.push_back(store.getValue());
  return values;
}

/// The bytes of distinct elements that loads with a unit stride along `loop` read.
static int64_t contiguousBytes(plan::FusedOp kernel, ArrayRef<Size> loops, size_t loop) {
  int64_t total = 0;
  for (plan::LoadOp load : kernel.getOps<plan::LoadOp>()) {
    int64_t bytes =
        llvm::is_contained({1, -1}, load.getStrides()[loop]) ? elementBytes(load.getType()) : 0;
    for (auto [size, stride] : llvm::zip_equal(loops, load.getStrides()))
      bytes *= stride != 0 ? size.highest() : 1;
    total += bytes;
  }
  return total;
}

KernelSweeps::KernelSweeps(plan::FusedOp kernel)
    : loops(kernel.getRows()), rowLoops(loops.size()), rowCount(llvm::product_of(kernel.getRows())),
      laneCount(llvm::product_of(kernel.getLanes())) {
  llvm::append_range(loops, kernel.getLanes());

  DenseMap<Operation *, size_t> sweepsBefore;
  SmallVector<plan::StoreOp> laneStores;
  size_t needed = 0;
  for (Operation &op : *kernel.getBody()) {
    size_t before = 0;
    for (Value operand : op.getOperands())
      before = std::max(before, sweepsBefore.lookup(operand.getDefiningOp()));
    if (auto reduction = dyn_cast<plan::ReduceOp>(op)) {
      sweeps.resize(std::max(sweeps.size(), before + 1));
      sweeps[before++].reductions.push_back(reduction);
    } else if (auto store = dyn_cast<plan::StoreOp>(op)) {
      bool perLane = llvm::any_of(store.getStrides().drop_front(rowLoops),
                                  [](Size stride) { return stride != 0; });
      (perLane ? laneStores : rowStores).push_back(store);
      needed = std::max(needed, perLane ? before + 1 : 0);
    }
    sweepsBefore[&op] = before;
  }
  sweeps.resize(std::max(sweeps.size(), needed));
  if (!laneStores.empty())
    sweeps.back().stores = laneStores;

  constexpr int64_t fewLanes = 8;
  if (sweeps.empty() || loops.size() == rowLoops)
    acrossRows = sweeps.size() <= 1;
  else if (sweeps.size() == 1 && laneStores.empty() && rowLoops > 0)
    acrossRows =
        laneCount.highest() < fewLanes || contiguousBytes(kernel, loops, rowLoops - 1) >
                                              contiguousBytes(kernel, loops, loops.size() - 1);
}

} // namespace berth::emit
