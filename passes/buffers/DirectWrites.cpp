#include "passes/buffers/DirectWrites.h"

using namespace mlir;

namespace berth::buffers {
namespace {

/// The values that could take the place of `value`, where its only use is.
SmallVector<Value> successorsOf(Value value, MayReplace mayReplace) {
  if (!value.hasOneUse())
    return {};
  OpOperand &use = *value.use_begin();
  Operation *user = use.getOwner();
  // A use inside a loop recurs.
  if (user->getBlock() != value.getParentBlock())
    return {};
  if (auto loop = dyn_cast<plan::LoopOp>(user))
    return {loop.getBody()->getArgument(use.getOperandNumber())};
  if (isa<plan::YieldOp>(user))
    return {user->getParentOp()->getResult(use.getOperandNumber())};
  SmallVector<Value> found;
  for (OpResult result : user->getResults())
    if (bytesOf(result) == bytesOf(value) && mayReplace(result, value))
      found.push_back(result);
  return found;
}

} // namespace

bool overlaps(plan::ReadOp read, plan::WriteOp write) {
  return read.getBindingAttr() == write.getBindingAttr() &&
         read.getOffset() < write.getOffset() + bytesOf(write.getValue()) &&
         write.getOffset() < read.getOffset() + bytesOf(read.getType());
}

OldValues::OldValues(plan::EntryOp entry) {
  entry.walk([&](plan::ReadOp read) { readsOf[read.getBindingAttr()].push_back(read); });
}

SmallVector<Value, 1> OldValues::under(plan::WriteOp write) const {
  SmallVector<Value, 1> values;
  for (plan::ReadOp read : readsOf.lookup(write.getBindingAttr()))
    if (overlaps(read, write))
      values.push_back(read);
  return values;
}

bool canWriteDirectly(plan::WriteOp write, plan::Role role, ArrayRef<Value> reads,
                      Operation *lastCheck, MayReplace mayReplace) {
  Operation *maker = write.getValue().getDefiningOp();
  bool isState = role != plan::Role::output && role != plan::Role::saved;
  if (!isa<plan::LaunchOp, plan::LoopOp>(maker) ||
      (isState && lastCheck && maker->isBeforeInBlock(lastCheck)))
    return false;
  return llvm::all_of(reads, [&](Value old) {
    return mayReplace(cast<OpResult>(write.getValue()), old) &&
           llvm::none_of(old.getUsers(), [&](Operation *user) {
             return maker->isBeforeInBlock(maker->getBlock()->findAncestorOpInBlock(*user));
           });
  });
}

SmallVector<Value> findPartialSums(plan::WriteOp write, plan::Role role, ArrayRef<Value> reads,
                                   Operation *lastCheck, MayReplace mayReplace) {
  // On CUDA, no other state may be written by a routine, which a failed check does not stop.
  if (role != plan::Role::accumulator || reads.size() != 1 || !reads.front().hasOneUse())
    return {};
  Operation *first = *reads.front().user_begin();
  if (first->getBlock() != write->getBlock() || (lastCheck && !lastCheck->isBeforeInBlock(first)))
    return {};

  DenseMap<Value, Value> predecessors;
  SmallVector<Value> unvisited = {reads.front()};
  while (!unvisited.empty() && !predecessors.contains(write.getValue())) {
    Value value = unvisited.pop_back_val();
    for (Value next : successorsOf(value, mayReplace))
      if (predecessors.try_emplace(next, value).second)
        unvisited.push_back(next);
  }
  SmallVector<Value> sums;
  for (Value value = predecessors.lookup(write.getValue()); value && value != reads.front();
       value = predecessors.lookup(value))
    sums.push_back(value);
  return sums;
}

} // namespace berth::buffers
