// What passes, the report and the emitters all read from a planned module.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "runtime/abi/Spaces.h"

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

inline mlir::LogicalResult requireLiveRanges(plan::EntryOp entry) {
  for (auto alloc : entry.getOps<plan::AllocOp>())
    if (!alloc.getLive() || alloc.getLiveAttr().size() != 2)
      return alloc.emitOpError("has no live range yet: run compute-liveness first");
  return mlir::success();
}

/// The bytes of the arena that are in use during each launch, and after the last.
inline std::vector<int64_t> liveBytes(plan::EntryOp entry) {
  std::vector<int64_t> live(llvm::range_size(entry.getOps<plan::LaunchOp>()) + 1);
  for (auto alloc : entry.getOps<plan::AllocOp>()) {
    if (alloc.getAway())
      continue;
    live[alloc.getLiveAttr()[0]] += alloc.getBytes();
    live[alloc.getLiveAttr()[1]] -= alloc.getBytes();
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  return live;
}

/// The buffer that a launch puts this tensor in, or null.
inline mlir::Value bufferOf(mlir::Value tensor) {
  auto launch = tensor.getDefiningOp<plan::LaunchOp>();
  if (!launch || launch.getDestinations().empty())
    return {};
  return launch.getDestinations()[llvm::cast<mlir::OpResult>(tensor).getResultNumber()];
}

/// Null unless the launch starts a transfer, or waits for one.
inline plan::TransferOp transferOf(plan::LaunchOp launch, const mlir::SymbolTable &symbols) {
  return symbols.lookup<plan::TransferOp>(launch.getKernelAttr().getAttr());
}

inline int64_t bytesOf(plan::TransferOp transfer) {
  return bytesOf(transfer.getSignature().getInput(0));
}

/// The binding that a transfer starts from or goes to; null for a tensor of the step.
inline mlir::FlatSymbolRefAttr bindingMovedBy(plan::LaunchOp transfer) {
  if (auto read = transfer.getInputs().front().getDefiningOp<plan::ReadOp>())
    return read.getBindingAttr();
  for (mlir::Operation *user : transfer->getUsers())
    if (auto write = llvm::dyn_cast<plan::WriteOp>(user))
      return write.getBindingAttr();
  return {};
}

/// What a binding takes of the device's memory, with padding.
inline int64_t deviceBytesOf(plan::BindingOp binding, int64_t shards, int64_t alignment) {
  int64_t bytes = binding.isAway() ? 0 : bytesOf(binding.getType());
  if (binding.getSpace() == plan::Space::ranks)
    bytes = static_cast<int64_t>(
        runtime::shardBytes(bytesOf(binding.getType()), elementBytes(binding.getType()), shards));
  return llvm::divideCeilSigned(bytes, alignment) * alignment;
}

} // namespace berth
