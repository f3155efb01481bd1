// Fusion: gathers the stored values between two routines into as few kernels as is worthwhile.

#pragma once

#include "passes/kernels/BodyBuilder.h"

namespace berth::kernels {

class Fusion {
public:
  /// Values of one size, up to so many elements, share a kernel just to save launches.
  Fusion(Storage &storage, int64_t sharesLaunchUpTo)
      : storage(storage), sharesLaunchUpTo(sharesLaunchUpTo) {}

  /// Takes a pointwise op or a reduction whose result is stored, and chooses how that lies. Ops
  /// must come in order.
  void add(mlir::Operation *op);

  /// The kernels for all that has been added since the last call, in the order in which they run.
  std::vector<FusedKernel> takeKernels();

private:
  /// One stored value. It is computed by a walk over itself or, for a reduction, over its input.
  struct Member {
    mlir::Operation *op = nullptr;
    AxisOrder walk;
    llvm::SmallVector<mlir::Value> reads;
    int64_t divisions = 0;

    mlir::Value value() const { return op->getResult(0); }
    mlir::Value walked() const;
    bool isReduced(int64_t axis) const;
    /// Whether a reduction combines only neighbours in memory.
    bool reducesRows() const;
  };
  using Group = llvm::SmallVector<Member, 4>;

  Member describe(mlir::Operation *op);
  AxisOrder chooseOrder(mlir::Value value, const AxisOrder &natural) const;
  static bool gainsFromJoining(const Group &group, const Member &member);
  bool mayShareLaunch(const Group &group, const Member &member) const;
  static bool fitsOneLoopNest(const Group &group);
  bool tryJoining(Group &group, const Member &member) const;
  std::unique_ptr<BodyBuilder> build(const Group &group) const;
  bool isNeededOutside(mlir::Value value, const Group &group) const;

  Storage &storage;
  int64_t sharesLaunchUpTo;
  std::vector<Group> groups;
};

} // namespace berth::kernels
