#include "compiler/emit/Buckets.h"

#include "dialects/plan/PlanQueries.h"

using namespace mlir;

namespace berth::emit {

StringAttr bindingOf(Value operand) {
  if (auto launch = operand.getDefiningOp<plan::LaunchOp>())
    operand = launch.getDestinations()[cast<OpResult>(operand).getResultNumber()];
  auto name = operand.getDefiningOp()->getAttrOfType<FlatSymbolRefAttr>("binding");
  return name ? name.getAttr() : StringAttr();
}

SmallVector<size_t> findBucketsReady(plan::EntryOp entry, const SymbolTable &symbols) {
  plan::EntryOp update = updateEntry(entry->getParentOfType<ModuleOp>());
  if (!update || !update.getAccumulationAttr().getDataParallel() ||
      entry.getKind() != plan::EntryKind::train)
    return {};

  // A call that rejects an index must have started nothing, even if it leaves a bucket alone.
  size_t ready = 0;
  DenseMap<Attribute, size_t> lastUses;
  for (auto [time, launch] : llvm::enumerate(entry.getOps<plan::LaunchOp>())) {
    if (symbols.lookup<plan::KernelOpInterface>(launch.getKernelAttr().getAttr()).canFault())
      ready = time + 1;
    for (Value operand : launch.getOperands())
      if (StringAttr name = bindingOf(operand))
        lastUses[name] = time + 1;
  }
  return llvm::map_to_vector(update.getAccumulationAttr().getBuckets(), [&](Attribute bucket) {
    for (Attribute name : cast<ArrayAttr>(bucket))
      ready = std::max(ready, lastUses.lookup(name));
    return ready;
  });
}

} // namespace berth::emit
