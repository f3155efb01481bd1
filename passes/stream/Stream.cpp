// Stream: runs work that is independent along an axis as a loop over pieces.
//
// Expects: bound entries, with saves pruned.
// Ensures: the same results, but for the order in which sums are added. With `pieces`, the largest
//   slab of each entry is a loop: most often the whole step, a few samples at a time. With `limit`,
//   so is each slab in which a larger result of a routine is made and used up: an output layer with
//   its loss, say, or an MLP. Loops nest until the pieces are small enough.
// Method: one loop spans forward and backward if the cotangents of a piece need no other piece.
//   Otherwise forward gets a loop that saves no large value, and backward a second one, which
//   computes them again.
// Order: simplify and fold-into-routines should follow, so that matmuls accumulate in place.

#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/SavedValues.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/stream/SlabLoops.h"

#include "mlir/IR/IRMapping.h"

#include <bit>
#include <deque>

using namespace mlir;

namespace berth {
#define GEN_PASS_DEF_STREAM
#include "passes/Passes.h.inc"

namespace {

/// How many of forward's last heavy ops are tried as the seed of the whole step.
constexpr size_t mostStepSeeds = 4;
constexpr int64_t mostSeedsInSlab = 128;

class BlockStreamer {
public:
  /// `joint` says that forward and backward run in one call.
  BlockStreamer(Block &block, bool joint)
      : block(block), joint(joint),
        turns(llvm::to_vector_of<Operation *>(block.getOps<plan::TurnOp>())),
        turn(turns.empty() ? nullptr : turns.front()) {}

  void streamLargestSlab(int64_t pieces) {
    SmallVector<Operation *> heavy = heavyOps();
    SmallVector<Operation *> forward =
        llvm::filter_to_vector(heavy, [&](Operation *op) { return isForward(op); });
    auto loopOver = [&](const Slab &slab, bool holdsTurn) {
      buildLoops(slab, {llvm::divideCeilSigned(slab.parts(), pieces), holdsTurn},
                 UnknownLoc::get(block.getParentOp()->getContext()), turn);
    };
    if (turn && joint) {
      Slab step = findLargest(forward, std::ssize(heavy), {.acrossTurn = true});
      if (!step.empty() && !isForward(step.members.back().first))
        return loopOver(step, /*holdsTurn=*/true);
    }
    Slab first = findLargest(forward, std::ssize(forward), {});
    if (first.empty())
      return;
    SmallVector<SmallVector<Operation *>> backwards = redoInBackward(first, 0);
    loopOver(first, /*holdsTurn=*/false);
    for (ArrayRef<Operation *> redone : backwards)
      if (Slab second = findLargest(redone, std::ssize(redone), {}); !second.empty())
        loopOver(second, /*holdsTurn=*/false);
  }

  void streamResultsAbove(int64_t limit) {
    auto bytes = [](Operation *op) { return bytesOf(op->getResult(0)); };
    SmallVector<Operation *> seeds = heavyOps();
    llvm::erase_if(seeds, [&](Operation *op) { return bytes(op) <= limit; });
    llvm::sort(seeds, [&](Operation *a, Operation *b) {
      return bytes(a) != bytes(b) ? bytes(a) > bytes(b) : a->isBeforeInBlock(b);
    });
    untried.assign(seeds.begin(), seeds.end());
    while (!untried.empty()) {
      OpResult seed = untried.front()->getResult(0);
      untried.pop_front();
      streamAround(seed, limit);
    }
    for (auto loop : block.getOps<plan::LoopOp>())
      BlockStreamer(*loop.getBody(), joint).streamResultsAbove(limit);
  }

  std::optional<Obstacle> findObstacle(OpResult seed, int64_t axis) const {
    if (!cutAlong(seed, axis))
      return Obstacle{Obstacle::Kind::Mixes, seed.getOwner()};
    int64_t large = bytesOf(seed) / 2;
    bool beforeTurn = turn && isForward(seed.getOwner());
    if (joint && beforeTurn && !leaks(grow(seed, axis, {large, true}), large, /*redoSaves=*/false))
      return std::nullopt;
    Slab slab = grow(seed, axis, {large, false});
    if (!leaks(slab, large, /*redoSaves=*/beforeTurn))
      return std::nullopt;
    return slab.obstacle.value_or(Obstacle{Obstacle::Kind::NoGain, seed.getOwner()});
  }

private:
  bool isForward(Operation *op) const { return !turn || op->isBeforeInBlock(turn); }

  /// Null in forward.
  Operation *turnBefore(Operation *op) const {
    Operation *latest = nullptr;
    for (Operation *each : turns)
      latest = each->isBeforeInBlock(op) ? each : latest;
    return latest;
  }

  Slab grow(OpResult seed, int64_t axis, Reach reach) const {
    reach.start = turnBefore(seed.getOwner());
    return growSlab(seed, axis, reach);
  }

  SmallVector<Operation *> heavyOps() const {
    return llvm::filter_to_vector(llvm::make_pointer_range(block), isHeavy);
  }

  /// A slab that holds a good share of `total` heavy ops, or else an empty one.
  Slab findLargest(ArrayRef<Operation *> seeds, int64_t total, Reach reach) const {
    Slab largest;
    for (Operation *seed : llvm::reverse(seeds.take_back(mostStepSeeds)))
      for (int64_t axis = 0; axis < rankOf(seed->getResult(0)); ++axis) {
        Slab slab = grow(seed->getResult(0), axis, reach);
        if (4 * slab.countHeavy() > 3 * total)
          return slab;
        if (slab.countHeavy() > largest.countHeavy())
          largest = std::move(slab);
      }
    return 2 * largest.countHeavy() > total ? largest : Slab();
  }

  /// An enclosing loop that hands a save on collects it in forward, where redoing it gains nothing.
  bool savesForBackward(Operation *op) const {
    return isa<graph::SaveOp>(op) && llvm::none_of(op->getUses(), [&](OpOperand &read) {
             return isForward(readerOf(&read));
           });
  }

  /// Whether a large value would have to exist whole after all.
  bool leaks(const Slab &slab, int64_t large, bool redoSaves) const {
    return slab.empty() || llvm::any_of(slab.outputs(), [&](Value output) {
             return isLargerThan(output, large) && slab.isInPieces(output) &&
                    llvm::any_of(output.getUsers(), [&](Operation *user) {
                      return !slab.contains(user) && !(redoSaves && savesForBackward(user));
                    });
           });
  }

  Slab findSealed(OpResult seed, int64_t large) {
    bool beforeTurn = turn && isForward(seed.getOwner());
    Slab longest;
    for (bool across : {true, false}) {
      if (across && !(joint && beforeTurn))
        continue;
      for (int64_t axis = 0; axis < rankOf(seed); ++axis) {
        Slab slab = grow(seed, axis, {large, across});
        if (!leaks(slab, large, /*redoSaves=*/beforeTurn && !across))
          return slab;
        if (slab.members.size() > longest.members.size())
          longest = std::move(slab);
      }
    }
    thinOutSeedsIn(longest, bytesOf(seed));
    return {};
  }

  /// In a long chain of results of one size, such as a recurrence, each seed would scan the rest
  /// again and fail alike. So of those in a slab that failed, only the middle one is tried.
  void thinOutSeedsIn(const Slab &failed, int64_t bytes) {
    auto isAlike = [&](Operation *op) {
      return failed.contains(op) && bytesOf(op->getResult(0)) == bytes;
    };
    if (failed.countHeavy() <= mostSeedsInSlab)
      return;
    int64_t stride = llvm::count_if(untried, isAlike) / 2 + 1;
    int64_t seen = 0;
    std::erase_if(untried, [&](Operation *op) { return isAlike(op) && ++seen % stride != 0; });
  }

  /// The heavy ops that it adds to backward need a loop of their own, and so become seeds.
  void streamAround(OpResult seed, int64_t limit) {
    int64_t large = bytesOf(seed) / 2;
    Slab slab = findSealed(seed, large);
    if (slab.empty())
      return;
    std::erase_if(untried, [&](Operation *op) { return slab.contains(op); });
    for (ArrayRef<Operation *> copies : redoInBackward(slab, large))
      llvm::append_range(untried, copies);
    uint64_t fitting = limit / (bytesOf(seed) / slab.parts());
    auto size = static_cast<int64_t>(std::max<uint64_t>(1, std::bit_floor(fitting)));
    buildLoops(slab, {std::min(size, (slab.parts() + 1) / 2)}, seed.getLoc(), turn);
  }

  /// Lets each backward compute the slab's large saved values again, as far as it reads them.
  /// Returns the heavy copies of each.
  SmallVector<SmallVector<Operation *>> redoInBackward(const Slab &slab, int64_t large) {
    auto isLargePiece = [&](Value value) {
      return isLargerThan(value, large) && slab.isInPieces(value);
    };
    SmallVector<Operation *> saves;
    llvm::MapVector<Operation *, SmallVector<OpOperand *>> readsAfterTurn;
    for (Value output : llvm::filter_to_vector(slab.outputs(), isLargePiece))
      for (Operation *save : output.getUsers()) {
        if (!savesForBackward(save) || slab.contains(save))
          continue;
        saves.push_back(save);
        for (OpOperand &read : save->getUses())
          readsAfterTurn[turnBefore(readerOf(&read))].push_back(&read);
      }

    SmallVector<SmallVector<Operation *>> heavy;
    for (ArrayRef<OpOperand *> reads : llvm::make_second_range(readsAfterTurn))
      heavy.push_back(redoFor(reads, slab, isLargePiece));
    for (Operation *save : saves)
      save->erase();
    return heavy;
  }

  Operation *readerOf(OpOperand *read) const {
    return block.findAncestorOpInBlock(*read->getOwner());
  }

  /// Gives these `reads` of saves new ones, which keep copies of the slab's ops.
  SmallVector<Operation *> redoFor(ArrayRef<OpOperand *> reads, const Slab &slab,
                                   function_ref<bool(Value)> isRedone) {
    DenseSet<Operation *> needed;
    Operation *firstReader = block.getTerminator();
    for (OpOperand *read : reads) {
      needed.insert(read->get().getDefiningOp()->getOperand(0).getDefiningOp());
      if (readerOf(read)->isBeforeInBlock(firstReader))
        firstReader = readerOf(read);
    }
    // A comparison takes none of its sides from forward, however small.
    DenseSet<Operation *> compared;
    for (const auto &[op, member] : llvm::reverse(slab.members)) {
      if (!needed.contains(op))
        continue;
      bool takesAll = compared.contains(op) || comparesFloatTensors(op);
      for (Value operand : op->getOperands()) {
        if (takesAll ? slab.isInPieces(operand) : isRedone(operand))
          needed.insert(operand.getDefiningOp());
        if (takesAll)
          compared.insert(operand.getDefiningOp());
      }
    }

    SmallVector<Operation *> heavy;
    OpBuilder b(firstReader);
    IRMapping copies;
    for (Operation *op : llvm::make_first_range(slab.members))
      if (needed.contains(op))
        if (Operation *copy = b.clone(*op, copies); isHeavy(copy)) {
          copy->setAttr(plan::redoneAttribute, b.getUnitAttr());
          heavy.push_back(copy);
        }
    for (OpOperand *read : reads) {
      Operation *save = read->get().getDefiningOp();
      if (!copies.contains(read->get())) {
        b.setInsertionPointAfterValue(copies.lookup(save->getOperand(0)));
        b.clone(*save, copies);
      }
      read->set(copies.lookup(read->get()));
    }
    return heavy;
  }

  Block &block;
  bool joint;
  /// An entry that will be split has one for each of its backwards.
  SmallVector<Operation *, 1> turns;
  Operation *turn;
  /// Seeds that no loop has taken.
  std::deque<Operation *> untried;
};

bool isJoint(Operation *entry) {
  auto kind = entry->getAttrOfType<StringAttr>(plan::kindAttribute);
  return !kind || kind != split::kind;
}

struct Stream : impl::StreamBase<Stream> {
  using StreamBase::StreamBase;

  void runOnOperation() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      bool joint = isJoint(entry);
      eraseDeadOps(entry);
      if (pieces > 1)
        BlockStreamer(entry.front(), joint).streamLargestSlab(pieces);
      if (limit > 0)
        BlockStreamer(entry.front(), joint).streamResultsAbove(limit);
    }
  }
};

} // namespace

std::optional<Obstacle> findObstacle(OpResult tensor, int64_t axis) {
  Block &block = *tensor.getParentBlock();
  return BlockStreamer(block, isJoint(block.getParentOp())).findObstacle(tensor, axis);
}

} // namespace berth
