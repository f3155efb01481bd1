// CudaMapping: which elements of a fused kernel each CUDA thread takes.

#pragma once

#include "compiler/emit/Sweeps.h"

#include <optional>

namespace berth::emit {

class CudaMapping {
public:
  /// As in runtime/abi/cuda/Pack.h.
  static constexpr int64_t partsPerPack = 4;

  /// As in runtime/abi/cuda/Tile.h.
  struct Tile {
    int64_t rows = 1;
    int64_t width = 1; ///< Threads for each row.
    bool acrossRows = false;

    int64_t threads() const { return rows * width; }
  };

  /// A digit of a flat count. It has `size` values, and each adds `step` to a loop's counter.
  struct Digit {
    unsigned loop;
    Size size;
    int64_t step;
  };

  CudaMapping(plan::FusedOp op, const KernelSweeps &kernel);

  bool packsRows() const { return packedLoop && *packedLoop < rowLoops; }
  /// Whether a load or store can move a whole pack at once.
  bool movesPack(mlir::Operation *access) const { return packedAccesses.contains(access); }

  /// A thread takes a pack of neighbouring iterations of this loop.
  std::optional<unsigned> packedLoop;
  /// What threads count through, in packs where they take those. Digits go from the highest down.
  Size rowCount;
  Size laneCount;
  llvm::SmallVector<Digit> rowDigits;
  llvm::SmallVector<Digit> laneDigits;
  Tile tile;
  bool fitsInt32;

private:
  void choosePacks(plan::FusedOp op, const KernelSweeps &kernel);
  void choosePatches(plan::FusedOp op);
  void chooseTile(const KernelSweeps &kernel);

  unsigned rowLoops;
  llvm::DenseSet<mlir::Operation *> packedAccesses;
};

} // namespace berth::emit
