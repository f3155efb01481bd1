// Stream: runs work that is independent along an axis as a loop over pieces.
//
// Expects: bound entries, with saves pruned.
// Ensures: the same results, but for the order in which sums are added. With `pieces`, the largest
//   clusters of each entry are loops: most often one, the whole step, a few samples at a time. With
//   `limit`, so is each cluster in which a larger result of a routine is made and used up: an
//   output layer with its loss, say, or an MLP. Loops nest until the pieces are small enough.
// Method: one loop spans forward and backward if the cotangents of a piece need no other piece.
//   Otherwise forward gets a loop that saves no large value, and backward a second one, which
//   computes them again.
// Order: simplify and fold-into-routines should follow, so that matmuls accumulate in place.

#define GEN_PASS_DEF_STREAM
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/SavedValues.h"
#include "passes/stream/ClusterLoops.h"
#include "passes/stream/HeldCopies.h"

#include "mlir/IR/IRMapping.h"

#include <bit>
#include <deque>

using namespace mlir;

namespace berth::stream {
namespace {

/// How many of forward's last heavy ops are tried as the seed of the whole step.
constexpr size_t maxStepSeeds = 4;
constexpr int64_t maxSeedsInCluster = 128;
constexpr int64_t maxTowers = 32;
/// A loop that redoes a single product saves none of its operands.
constexpr int64_t fewestInTower = 2;

/// The heavy ops of one tower that need all of what another makes, as a matrix of similarities
/// does.
DenseSet<Operation *> meetingsOf(ArrayRef<Cluster> towers) {
  DenseSet<Operation *> meetings;
  for (const Cluster &source : towers) {
    DenseSet<Operation *> reached;
    for (Operation *op = source.members.front().first; op; op = op->getNextNode())
      if ((source.contains(op) && isHeavy(op)) || llvm::any_of(op->getOperands(), [&](Value x) {
            return reached.contains(x.getDefiningOp());
          }))
        reached.insert(op);
    for (const Cluster &tower : towers)
      for (const auto &[op, member] : tower.members)
        for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), member.cut.operandAxes))
          if (&tower != &source && isHeavy(op) && axis == Cut::whole &&
              reached.contains(operand.getDefiningOp()))
            meetings.insert(op);
  }
  return meetings;
}

/// What a tower makes from its last heavy op on, and no larger than what it hands to the rest of
/// forward: a pooled embedding and its norm, say.
DenseSet<Value> summitOf(const Cluster &tower) {
  int64_t handed = 0;
  for (Value output : tower.outputs())
    for (Operation *user : output.getUsers())
      if (!tower.contains(user) && !isa<graph::SaveOp>(user))
        handed = std::max(handed, bytesOf(output));
  DenseSet<Value> summit;
  for (Operation *op : llvm::make_first_range(llvm::reverse(tower.members))) {
    for (Value result : op->getResults())
      if (bytesOf(result) <= handed)
        summit.insert(result);
    if (isHeavy(op))
      break;
  }
  return summit;
}

class BlockStreamer {
public:
  /// `joint` says that forward and backward run in one call.
  BlockStreamer(Block &block, bool joint)
      : block(block), joint(joint),
        boundaries(llvm::to_vector_of<Operation *>(block.getOps<plan::BoundaryOp>())),
        boundary(boundaries.empty() ? nullptr : boundaries.front()) {}

  void streamLargestCluster(int64_t pieces, bool stretches) {
    SmallVector<Operation *> heavy = heavyOps();
    SmallVector<Operation *> forward =
        llvm::filter_to_vector(heavy, [&](Operation *op) { return isForward(op); });
    auto loopOver = [&](const Cluster &cluster, bool holdsBoundary) {
      int64_t length = llvm::divideCeilSigned(cluster.parts().highest(), pieces);
      buildLoops(cluster, {length, holdsBoundary, stretches},
                 UnknownLoc::get(block.getParentOp()->getContext()), boundary);
    };
    if (boundary && joint) {
      Cluster step = findLargest(forward, std::ssize(heavy), {.acrossBoundary = true});
      if (!step.empty() && !isForward(step.members.back().first))
        return loopOver(step, /*holdsBoundary=*/true);
    }
    SmallVector<Cluster> towers;
    int64_t covered = 0;
    forEachTower(forward, {}, [&](const Cluster &tower) {
      towers.push_back(tower);
      covered += tower.countHeavy();
    });
    if (2 * covered <= std::ssize(forward))
      return;
    DenseSet<Operation *> meetings = meetingsOf(towers);
    llvm::erase_if(forward, [&](Operation *op) { return meetings.contains(op); });
    SmallVector<SmallVector<Operation *>> backwards;
    forEachTower(forward, {.excluded = &meetings}, [&](const Cluster &tower) {
      // The meeting's backward comes first, and to redo the tower for it would take a third pass.
      backwards.append(
          redoInBackward(tower, 0, towers.size() > 1 ? summitOf(tower) : DenseSet<Value>()));
      loopOver(tower, /*holdsBoundary=*/false);
    });
    for (SmallVector<Operation *> &redone : backwards) {
      Cluster second = findLargest(redone, std::ssize(redone), {});
      for (SmallVector<Operation *> &others : backwards)
        llvm::erase_if(others, [&](Operation *op) { return second.contains(op); });
      if (!second.empty())
        loopOver(second, /*holdsBoundary=*/false);
    }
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
    bool beforeBoundary = boundary && isForward(seed.getOwner());
    if (joint && beforeBoundary &&
        !leaks(grow(seed, axis, {large, true}), large, /*redoSaves=*/false))
      return std::nullopt;
    Cluster cluster = grow(seed, axis, {large, false});
    if (!leaks(cluster, large, /*redoSaves=*/beforeBoundary))
      return std::nullopt;
    return cluster.obstacle.value_or(Obstacle{Obstacle::Kind::NoGain, seed.getOwner()});
  }

private:
  bool isForward(Operation *op) const { return !boundary || op->isBeforeInBlock(boundary); }

  /// Null in forward.
  Operation *boundaryBefore(Operation *op) const {
    Operation *latest = nullptr;
    for (Operation *each : boundaries)
      latest = each->isBeforeInBlock(op) ? each : latest;
    return latest;
  }

  Cluster grow(OpResult seed, int64_t axis, Reach reach) const {
    reach.start = boundaryBefore(seed.getOwner());
    return growCluster(seed, axis, reach);
  }

  SmallVector<Operation *> heavyOps() const {
    return llvm::filter_to_vector(llvm::make_pointer_range(block), isHeavy);
  }

  /// A cluster that holds a good share of `total` heavy ops, or else an empty one.
  Cluster findLargest(ArrayRef<Operation *> seeds, int64_t total, Reach reach,
                      int64_t maxEquals = 2) const {
    Cluster largest;
    for (Operation *seed : llvm::reverse(seeds.take_back(maxStepSeeds)))
      for (int64_t axis = 0; axis < rankOf(seed->getResult(0)); ++axis) {
        Cluster cluster = grow(seed->getResult(0), axis, reach);
        if (4 * cluster.countHeavy() > 3 * total)
          return cluster;
        if (cluster.countHeavy() > largest.countHeavy())
          largest = std::move(cluster);
      }
    return maxEquals * largest.countHeavy() > total ? largest : Cluster();
  }

  /// Forward may have several large clusters, as when two encoders meet in one loss. They are found
  /// from the last to the first, and `visit` may replace each.
  void forEachTower(SmallVector<Operation *> forward, Reach reach,
                    function_ref<void(const Cluster &)> visit) {
    int64_t total = std::ssize(forward);
    while (!forward.empty()) {
      Cluster tower = findLargest(forward, total, reach, maxTowers);
      if (tower.countHeavy() < std::min(total, fewestInTower))
        return;
      // What comes after its last seed has been tried, or is its own.
      size_t seeds = forward.size() - std::min(forward.size(), maxStepSeeds);
      while (forward.size() > seeds && !tower.contains(forward.back()))
        forward.pop_back();
      llvm::erase_if(forward, [&](Operation *op) { return tower.contains(op); });
      visit(tower);
    }
  }

  /// An enclosing loop that hands a save on collects it in forward, where redoing it gains nothing.
  bool savesForBackward(Operation *op) const {
    return isa<graph::SaveOp>(op) && llvm::none_of(op->getUses(), [&](OpOperand &read) {
             return isForward(readerOf(&read));
           });
  }

  /// Whether a large value would have to exist whole after all.
  bool leaks(const Cluster &cluster, int64_t large, bool redoSaves) const {
    return cluster.empty() || llvm::any_of(cluster.outputs(), [&](Value output) {
             return isLargerThan(output, large) && cluster.isInPieces(output) &&
                    llvm::any_of(output.getUsers(), [&](Operation *user) {
                      return !cluster.contains(user) && !(redoSaves && savesForBackward(user));
                    });
           });
  }

  Cluster findSealed(OpResult seed, int64_t large) {
    bool beforeBoundary = boundary && isForward(seed.getOwner());
    Cluster longest;
    for (bool across : {true, false}) {
      if (across && !(joint && beforeBoundary))
        continue;
      for (int64_t axis = 0; axis < rankOf(seed); ++axis) {
        Cluster cluster = grow(seed, axis, {large, across});
        if (!leaks(cluster, large, /*redoSaves=*/beforeBoundary && !across))
          return cluster;
        if (cluster.members.size() > longest.members.size())
          longest = std::move(cluster);
      }
    }
    thinOutSeedsIn(longest, bytesOf(seed));
    return {};
  }

  /// In a long chain of results of one size, such as a recurrence, each seed would scan the rest
  /// again and fail alike. So of those in a cluster that failed, only the middle one is tried.
  void thinOutSeedsIn(const Cluster &failed, int64_t bytes) {
    auto isAlike = [&](Operation *op) {
      return failed.contains(op) && bytesOf(op->getResult(0)) == bytes;
    };
    if (failed.countHeavy() <= maxSeedsInCluster)
      return;
    int64_t stride = llvm::count_if(untried, isAlike) / 2 + 1;
    int64_t seen = 0;
    std::erase_if(untried, [&](Operation *op) { return isAlike(op) && ++seen % stride != 0; });
  }

  /// The heavy ops that it adds to backward need a loop of their own, and so become seeds.
  void streamAround(OpResult seed, int64_t limit) {
    int64_t large = bytesOf(seed) / 2;
    Cluster cluster = findSealed(seed, large);
    if (cluster.empty())
      return;
    std::erase_if(untried, [&](Operation *op) { return cluster.contains(op); });
    for (ArrayRef<Operation *> copies : redoInBackward(cluster, large))
      llvm::append_range(untried, copies);
    uint64_t fitting = limit / (bytesOf(seed) / cluster.parts().highest());
    auto size = static_cast<int64_t>(std::max<uint64_t>(1, std::bit_floor(fitting)));
    buildLoops(cluster, {std::min(size, (cluster.parts().highest() + 1) / 2)}, seed.getLoc(),
               boundary);
  }

  /// Lets each backward compute the cluster's large saved values again, as far as it reads them.
  /// Returns the heavy copies of each.
  SmallVector<SmallVector<Operation *>> redoInBackward(const Cluster &cluster, int64_t large,
                                                       const DenseSet<Value> &kept = {}) {
    auto isLargePiece = [&](Value value) {
      return isLargerThan(value, large) && cluster.isInPieces(value);
    };
    SmallVector<Operation *> saves;
    llvm::MapVector<Operation *, SmallVector<OpOperand *>> readsAfterBoundary;
    for (Value output : llvm::filter_to_vector(cluster.outputs(), isLargePiece))
      for (Operation *save : output.getUsers()) {
        if (!savesForBackward(save) || cluster.contains(save) || kept.contains(output))
          continue;
        saves.push_back(save);
        for (OpOperand &read : save->getUses())
          readsAfterBoundary[boundaryBefore(readerOf(&read))].push_back(&read);
      }

    SmallVector<SmallVector<Operation *>> heavy;
    for (ArrayRef<OpOperand *> reads : llvm::make_second_range(readsAfterBoundary))
      heavy.push_back(redoFor(reads, cluster, isLargePiece));
    for (Operation *save : saves)
      save->erase();
    return heavy;
  }

  Operation *readerOf(OpOperand *read) const {
    return block.findAncestorOpInBlock(*read->getOwner());
  }

  /// Gives these `reads` of saves new ones, which keep copies of the cluster's ops.
  SmallVector<Operation *> redoFor(ArrayRef<OpOperand *> reads, const Cluster &cluster,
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
    for (const auto &[op, member] : llvm::reverse(cluster.members)) {
      if (!needed.contains(op))
        continue;
      bool takesAll = compared.contains(op) || autodiff::comparesFloatTensors(op);
      for (Value operand : op->getOperands()) {
        if (takesAll ? cluster.isInPieces(operand) : isRedone(operand))
          needed.insert(operand.getDefiningOp());
        if (takesAll)
          compared.insert(operand.getDefiningOp());
      }
    }

    SmallVector<Operation *> heavy;
    OpBuilder b(firstReader);
    IRMapping copies;
    for (Operation *op : llvm::make_first_range(cluster.members))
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
  SmallVector<Operation *, 1> boundaries;
  Operation *boundary;
  /// Seeds that no loop has taken.
  std::deque<Operation *> untried;
};

bool isJoint(Operation *op) {
  auto entry = dyn_cast<plan::EntryOp>(op);
  return !entry || entry.getKind() != plan::EntryKind::split;
}

struct Stream : impl::StreamBase<Stream> {
  using StreamBase::StreamBase;

  void transform() override {
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      bool joint = isJoint(entry);
      eraseDeadOps(entry);
      if (pieces > 1)
        BlockStreamer(entry.front(), joint).streamLargestCluster(pieces, stretch);
      if (limit > 0)
        BlockStreamer(entry.front(), joint).streamResultsAbove(limit);
      llvm::for_each(collect<plan::LoopOp>(entry), mergeHeldCopies);
    }
  }
};

} // namespace

std::optional<Obstacle> findObstacle(OpResult tensor, int64_t axis) {
  Block &block = *tensor.getParentBlock();
  return BlockStreamer(block, isJoint(block.getParentOp())).findObstacle(tensor, axis);
}

} // namespace berth::stream
