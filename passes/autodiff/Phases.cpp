#include "passes/autodiff/Phases.h"

#include "dialects/graph/Entry.h"

using namespace mlir;

namespace berth::autodiff {

StableValues::StableValues(func::FuncOp entry) {
  // Writes take effect when a call ends, which only for a split entry is before backward.
  if (graph::entryKind(entry) == graph::EntryKind::Split)
    for (auto write : entry.getOps<graph::WriteOp>())
      changedByForward.insert(write.getStateAttr());
}

bool StableValues::contains(Value value) const {
  if (auto read = value.getDefiningOp<graph::ReadOp>())
    return !changedByForward.contains(read.getStateAttr());
  return value.getDefiningOp<graph::ConstantOp>() != nullptr;
}

} // namespace berth::autodiff
