// Residence: which of the state that was sent away stays on the device after all.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/Target.h"
#include "passes/schedule/Traffic.h"

namespace berth::offload {

using Residents = llvm::DenseSet<mlir::Attribute>;

class Residence {
public:
  /// State that ranks share stays divided.
  Residence(mlir::ModuleOp model, const Target &target);

  /// Of all that could stay, and of the largest, with padding.
  int64_t totalBytes() const { return total; }
  int64_t largestBytes() const { return largest; }

  /// Those that spare the link the most time for their size, within `spareBytes`. Unless all fit,
  /// some of those are left to transfers in flight.
  Residents choose(const schedule::Traffic &traffic, int64_t spareBytes) const;
  int64_t bytesOf(const Residents &residents) const;
  /// How long the link is then still busy.
  double secondsLeft(const schedule::Traffic &traffic, int64_t spareBytes) const;

private:
  llvm::MapVector<mlir::Attribute, int64_t> sizes;
  int64_t total = 0;
  int64_t largest = 0;
};

/// Adds up the transfers of a plan without loops.
schedule::Traffic measureTraffic(mlir::ModuleOp plan, const Target &target);

/// Moves bindings back to the device, and deletes their transfers. `plan` has no buffers yet.
void bringBack(mlir::ModuleOp plan, const Residents &residents);

} // namespace berth::offload
