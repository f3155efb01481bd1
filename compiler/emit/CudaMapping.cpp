// Every kernel has one form: a block takes a tile of rows, and the threads of a row stride over its
// lanes. Only the tile's shape differs: a thread for each row of an elementwise kernel, part of a
// warp up to a block for a reduction along memory, and rows side by side for one across it.
//
// Every tensor starts on 16 bytes, so whether an access can move a pack is known from its strides.

#include "compiler/emit/CudaMapping.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numeric>

using namespace mlir;

namespace berth::emit {
namespace {

constexpr int64_t threadsPerWarp = 32;
constexpr int64_t usualBlock = 256;
/// Leaves each thread 128 registers.
constexpr int64_t largestBlock = 512;
/// A kernel that would fill more than half of those with packs takes single elements.
constexpr int64_t maxPackRegisters = 64;
/// About what keeps a large GPU busy.
constexpr int64_t enoughBlocks = 128;
constexpr int64_t enoughThreads = enoughBlocks * 1024;
/// With fewer lanes than this, a thread spends more on combining than on reading.
constexpr int64_t fewestLanesPerThread = 4;
/// With more, a row may leave the cache between one sweep and the next.
constexpr int64_t maxLanesPerThread = 32;
/// The floats in the 32-byte sector that memory serves at least.
constexpr int64_t floatsPerSector = 8;

bool isWholePacks(Size elements) { return elements.isMultipleOf(CudaMapping::partsPerPack); }

/// Follows a body's values along one loop, in one pass.
class PackAnalysis {
public:
  PackAnalysis(plan::FusedOp kernel, unsigned loop) : loop(loop) {
    for (Operation &op : *kernel.getBody()) {
      if (op.getNumResults() == 0)
        continue;
      ArrayRef<Size> strides = plan::stridesIn(&op);
      bool endsLoop = isa<plan::ReduceOp>(op) && loop >= kernel.getRows().size();
      if ((!strides.empty() && strides[loop] != 0) ||
          (!endsLoop && llvm::any_of(op.getOperands(), [&](Value x) { return varies(x); })))
        varying.insert(op.getResult(0));
      if (makesWholePacks(&op))
        wholePacks.insert(op.getResult(0));
    }
  }

  bool movesPack(plan::LoadOp load) const {
    Value shift = load.getShift();
    return walksPacks(load.getStrides()) && isWholePacks(load.getOffset()) &&
           !varies(load.getGuard()) && (!shift || (!varies(shift) && wholePacks.contains(shift)));
  }

  bool walksPacks(ArrayRef<Size> strides) const {
    return llvm::all_of(llvm::enumerate(strides), [&](auto stride) {
      return stride.index() == loop ? stride.value() == 1 : isWholePacks(stride.value());
    });
  }

private:
  bool varies(Value value) const { return value && varying.contains(value); }

  bool makesWholePacks(Operation *op) const {
    auto isWhole = [&](Value value) { return wholePacks.contains(value); };
    if (APInt constant; matchPattern(op, m_ConstantInt(&constant)))
      return isWholePacks(constant.getSExtValue());
    return llvm::TypeSwitch<Operation *, bool>(op)
        .Case([](plan::IndexOp index) {
          return isWholePacks(index.getOffset()) && llvm::all_of(index.getStrides(), isWholePacks);
        })
        .Case([&](arith::MulIOp) { return llvm::any_of(op->getOperands(), isWhole); })
        .Case<arith::AddIOp, arith::SubIOp>(
            [&](auto) { return llvm::all_of(op->getOperands(), isWhole); })
        .Default(false);
  }

  unsigned loop;
  DenseSet<Value> varying;
  DenseSet<Value> wholePacks;
};

/// Whether every counter, and every partial sum of an address, fits in an int32_t. Run-time shifts
/// are added last, and are always 64 bits wide.
bool provesInt32(plan::FusedOp op, const KernelSweeps &kernel) {
  // Counters overshoot their loops by less than a block of packs.
  double reach = std::max(kernel.rowCount.magnitude(), kernel.laneCount.magnitude()) +
                 largestBlock * CudaMapping::partsPerPack;
  for (const Atom *atom : bounded::atomsIn(op))
    reach = std::max({reach, atom->size().magnitude(), atom->operand.magnitude()});
  auto include = [&](ArrayRef<Size> strides, Size offset) {
    double sum = offset.magnitude();
    for (auto [size, stride] : llvm::zip_equal(kernel.loops, strides))
      sum += static_cast<double>(size.highest() - 1) * stride.magnitude();
    reach = std::max(reach, sum);
  };
  op.walk([&](plan::IndexOp index) { include(index.getStrides(), index.getOffset()); });
  op.walk([&](plan::LoadOp load) { include(load.getStrides(), load.getOffset()); });
  op.walk([&](plan::StoreOp store) { include(store.getStrides(), 0); });
  return reach <= INT32_MAX;
}

} // namespace

CudaMapping::CudaMapping(plan::FusedOp op, const KernelSweeps &kernel)
    : rowCount(kernel.rowCount), laneCount(kernel.laneCount), fitsInt32(provesInt32(op, kernel)),
      rowLoops(kernel.rowLoops) {
  choosePacks(op, kernel);
  for (auto [loop, size] : llvm::enumerate(kernel.loops)) {
    int64_t step = packedLoop == loop ? partsPerPack : 1;
    (loop < rowLoops ? rowDigits : laneDigits)
        .push_back({static_cast<unsigned>(loop), size / step, step});
    (loop < rowLoops ? rowCount : laneCount) /= step;
  }
  if (kernel.sweeps.empty() && rowLoops > 1)
    choosePatches(op);
  chooseTile(kernel);
}

/// Packs lie along the loop that neighbouring threads take.
void CudaMapping::choosePacks(plan::FusedOp op, const KernelSweeps &kernel) {
  size_t first = kernel.acrossRows ? 0 : rowLoops;
  size_t end = kernel.acrossRows ? rowLoops : kernel.loops.size();
  if (first == end || !isWholePacks(kernel.loops[end - 1]))
    return;
  PackAnalysis analysis(op, end - 1);
  int64_t registers = 0;
  for (plan::LoadOp load : op.getOps<plan::LoadOp>()) {
    if (!analysis.movesPack(load))
      continue;
    packedAccesses.insert(load);
    registers += partsPerPack * elementBytes(load.getType()) / 4;
  }
  for (plan::StoreOp store : op.getOps<plan::StoreOp>())
    if (analysis.walksPacks(store.getStrides()))
      packedAccesses.insert(store);
  if (registers > maxPackRegisters)
    packedAccesses.clear();
  if (!packedAccesses.empty())
    packedLoop = end - 1;
}

/// Where a load is the transpose of the stores, a warp takes a patch that is a sector or more
/// along both, rather than a line that uses one element of each sector that it reads.
void CudaMapping::choosePatches(plan::FusedOp op) {
  for (plan::LoadOp load : op.getOps<plan::LoadOp>()) {
    ArrayRef<Size> strides = load.getStrides().take_front(rowLoops);
    const Size *unit = llvm::find(strides, 1);
    if (strides.back().magnitude() < floatsPerSector || unit == strides.end())
      continue;
    auto split = [](Digit &high, int64_t maximum) {
      Digit low = {high.loop, gcd(high.size, maximum), high.step};
      high = {high.loop, high.size / low.size, high.step * low.size.highest()};
      return low;
    };
    Digit &read = rowDigits[unit - strides.begin()];
    Digit &written = rowDigits.back();
    if (!read.size.isMultipleOf(2) || !isWholePacks(written.size * written.step))
      continue;
    Digit lowWritten =
        split(written, packedLoop ? threadsPerWarp / floatsPerSector : floatsPerSector);
    Digit lowRead = split(read, floatsPerSector);
    rowDigits.append({lowRead, lowWritten});
    return;
  }
}

void CudaMapping::chooseTile(const KernelSweeps &kernel) {
  tile.acrossRows = kernel.acrossRows;
  auto allRows = static_cast<int64_t>(llvm::PowerOf2Ceil(rowCount.highest()));
  if (tile.acrossRows) {
    bool plenty = rowCount.highest() >= enoughBlocks * threadsPerWarp;
    tile.rows = std::min(allRows, plenty ? threadsPerWarp : floatsPerSector);
  }
  auto worthWidening = [&] {
    if (kernel.sweeps.empty() || kernel.laneCount.highest() <= tile.width * fewestLanesPerThread)
      return false;
    if (rowCount.highest() * tile.width < enoughThreads)
      return true;
    return !tile.acrossRows && (tile.width < threadsPerWarp ||
                                kernel.laneCount.highest() > tile.width * maxLanesPerThread);
  };
  while (tile.threads() < largestBlock && worthWidening())
    tile.width *= 2;
  while (tile.threads() < threadsPerWarp || (tile.threads() < usualBlock && tile.rows < allRows))
    tile.rows *= 2;
}

} // namespace berth::emit
