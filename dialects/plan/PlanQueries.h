// What the report and the emitters both read from a planned module.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "mlir/IR/BuiltinOps.h"

#include <numeric>

namespace berth {

/// Null unless the plan accumulates.
inline plan::EntryOp updateEntry(mlir::ModuleOp module) {
  for (auto entry : module.getOps<plan::EntryOp>())
    if (entry.getKind() == plan::EntryKind::update)
      return entry;
  return {};
}

inline int64_t arenaBytes(plan::EntryOp entry) { return entry.getArenaBytesAttr().getInt(); }

/// The bytes of the arena that are in use during each launch, and after the last.
inline std::vector<int64_t> liveBytes(plan::EntryOp entry) {
  std::vector<int64_t> live(llvm::range_size(entry.getOps<plan::LaunchOp>()) + 1);
  for (auto alloc : entry.getOps<plan::AllocOp>()) {
    live[alloc.getLiveAttr()[0]] += alloc.getBytes();
    live[alloc.getLiveAttr()[1]] -= alloc.getBytes();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

} // namespace berth
