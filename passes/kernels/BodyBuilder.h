// BodyBuilder: builds the scalars inside a fused kernel, by asking ops for their elements.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/kernels/LoopSpace.h"
#include "passes/kernels/Storage.h"

#include "llvm/ADT/MapVector.h"

#include <map>

namespace berth::kernels {

/// A kernel that belongs to no module yet, and the graph values that its launch reads and writes.
struct FusedKernel {
  mlir::OwningOpRef<plan::FusedOp> op;
  llvm::SmallVector<mlir::Value> inputs;
  llvm::SmallVector<mlir::Value> outputs;
};

class BodyBuilder final : public graph::ElementBuilder {
public:
  using Index = graph::Index;

  BodyBuilder(mlir::Location loc, const Storage &storage, llvm::ArrayRef<Size> loops);

  mlir::Value element(mlir::Value tensor, llvm::ArrayRef<Index> position,
                      mlir::Value guard) override;
  mlir::Value valueOf(const Index &index) override;
  mlir::Value within(const Index &index, Size lower, Size upper) override;
  Division divide(const Index &index, Size divisor) override;

  /// Makes `scalar` the element of a stored tensor at `address`, for the elements that follow.
  void define(mlir::Value tensor, const Index &address, mlir::Value scalar);

  /// Whether defined tensors were only ever needed at the address that they were defined at.
  bool isCoherent() const { return coherent; }
  /// How many divisions are left to run time.
  int64_t divisions() const { return divisionCount; }
  /// The stored tensors that elements were taken from, whether defined here or not.
  llvm::ArrayRef<mlir::Value> reads() const { return readTensors.getArrayRef(); }
  /// For each of the first `loops` loops, its innermost stride in the load that varies most.
  Shape heaviestStrides(unsigned loops) const;

  /// Loop 0 becomes the rows and loop 1 the lanes. `outputs` must have been defined.
  FusedKernel finish(llvm::ArrayRef<mlir::Value> outputs) &&;

private:
  struct Definition {
    Index address;
    mlir::Value scalar;
  };

  mlir::Value compute(mlir::Value tensor, llvm::ArrayRef<Index> position);
  mlir::Value load(mlir::Value tensor, const Index &address);
  /// The multiples of run-time values in `index`; null if there are none.
  mlir::Value variablePart(const Index &index);
  /// Merges neighbouring parts of `loop` where every address allows, and gives their sizes.
  Shape settle(unsigned loop, llvm::SmallVectorImpl<unsigned> &innermostParts) const;

  const Storage &storage;
  LoopSpace space;
  mlir::OwningOpRef<plan::FusedOp> kernel;
  /// False where the element being built is not needed, and may lie out of range.
  mlir::Value activeGuard;
  std::map<llvm::SmallVector<int64_t, 16>, mlir::Value> built;
  llvm::DenseMap<mlir::Value, Definition> definitions;
  llvm::SetVector<mlir::Value> readTensors;
  /// Loops can still split, so ops get their strides only at the end.
  llvm::MapVector<mlir::Operation *, Index> addresses;
  bool coherent = true;
  int64_t divisionCount = 0;
};

} // namespace berth::kernels
