// A cluster grows in three moves. A scan in program order admits each op that can go on with the
// pieces that it is given, and defers any other, with all that follows from it. A trim drops the
// ends that gain nothing. A pull walks back over producers: cheap ones are copied in, and routines
// become more seeds for another scan, so that all their readers can join.

#include "passes/stream/Cluster.h"

#include "dialects/plan/PlanOps.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace berth::stream {

std::optional<int64_t> Cluster::axisOf(Value value) const {
  const auto *member = members.find(value.getDefiningOp());
  if (member == members.end())
    return std::nullopt;
  return member->second.cut.resultAxes[cast<OpResult>(value).getResultNumber()];
}

Size Cluster::parts() const {
  Size common = 0;
  for (const auto &[op, member] : members)
    common = gcd(common, member.cut.parts);
  return common;
}

int64_t Cluster::countHeavy() const {
  return llvm::count_if(llvm::make_first_range(members), isHeavy);
}

SmallVector<Value> Cluster::outputs() const {
  SmallVector<Value> values;
  for (const auto &[op, member] : members)
    for (Value result : op->getResults())
      if (!member.copied &&
          llvm::any_of(result.getUsers(), [&](Operation *user) { return !contains(user); }))
        values.push_back(result);
  return values;
}

// graph.scatter_add takes no narrow integers.
TensorType collectedType(Value value) {
  return isFloat(value) ? typeOf(value)
                        : typeOf(value).clone(IntegerType::get(value.getContext(), 64));
}

bool isLargerThan(Value value, int64_t bytes) { return bytesOf(collectedType(value)) > bytes; }

void forEachInput(Operation *op, function_ref<void(Value)> visit) {
  llvm::for_each(op->getOperands(), visit);
  if (op->getNumRegions() > 0)
    visitUsedValuesDefinedAbove(op->getRegions(), [&](OpOperand *use) { visit(use->get()); });
}

namespace {

/// A scan for large values ends after this many heavy ops that read none, so that trying every
/// seed takes linear time.
constexpr int64_t patience = 16;
/// Likewise for a pull, which could else follow a residual connection back to the first layer.
constexpr size_t maxPulled = 64;
constexpr int64_t maxRescans = 4;

using Candidate = std::pair<Operation *, Cluster::Member>;
using Seeds = SmallVector<Candidate>;

void sortInProgramOrder(MutableArrayRef<Candidate> ops) {
  llvm::sort(ops, [](const Candidate &a, const Candidate &b) {
    return a.first->isBeforeInBlock(b.first);
  });
}

bool isRoutine(Operation *op) { return isa<graph::Routine>(op); }

auto worthOf(const Cluster &cluster) {
  return std::pair(cluster.countHeavy(),
                   llvm::count_if(llvm::make_first_range(cluster.members), isRoutine));
}

class Grower {
public:
  explicit Grower(Reach reach) : reach(reach) {}

  Cluster grow(Operation *seed, const Cut &cut) {
    Seeds seeds = {{seed, {cut}}};
    Cluster cluster = scan(seeds);
    for (int64_t round = 0; round < maxRescans && addSeeds(seed, seeds, cluster); ++round) {
    }

    Seeds all = pull(cluster, /*throughHeavy=*/false);
    llvm::append_range(all, cluster.members);
    sortInProgramOrder(all);
    cluster.members.clear();
    for (Candidate &member : all)
      cluster.members.insert(std::move(member));
    return cluster;
  }

private:
  bool isLarge(Value value) const { return isLargerThan(value, reach.large); }

  /// An early seed spoils the rest if an op that mixes rows lies between, so the earlier half is
  /// dropped until the cluster gains.
  bool addSeeds(Operation *first, Seeds &seeds, Cluster &cluster) const {
    Seeds found = pull(cluster, /*throughHeavy=*/true);
    llvm::erase_if(found, [](const Candidate &op) { return op.second.copied; });
    sortInProgramOrder(found);
    for (size_t count = found.size(); count > 0; count /= 2) {
      Seeds more = seeds;
      llvm::append_range(more, ArrayRef(found).take_back(count));
      sortInProgramOrder(more);
      Cluster grown = scan(more);
      if (grown.contains(first) && worthOf(grown) > worthOf(cluster)) {
        seeds = std::move(more);
        cluster = std::move(grown);
        return true;
      }
    }
    return false;
  }

  static std::optional<Cut> continuation(Operation *op, const Cluster &cluster) {
    for (OpOperand &operand : op->getOpOperands())
      if (int64_t axis = cluster.axisOf(operand.get()).value_or(Cut::whole); axis != Cut::whole)
        return cutAlong(operand, axis);
    return std::nullopt;
  }

  /// A sum is not ready until the cluster ends, but another sum may be added to it.
  static bool agrees(Operation *op, const Cut &cut, const Cluster &cluster) {
    return llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
      std::optional<int64_t> given = cluster.axisOf(operand.get());
      if (given == Cut::whole)
        return cut.addend == operand.getOperandNumber() && operand.get().hasOneUse() &&
               operand.get().getType() == op->getResult(0).getType();
      return !given || given == cut.operandAxes[operand.getOperandNumber()];
    });
  }

  bool readsLargePiece(Operation *op, const Cluster &cluster,
                       const DenseSet<Operation *> &core) const {
    return llvm::any_of(op->getOperands(), [&](Value operand) {
      return core.contains(operand.getDefiningOp()) && isLarge(operand) &&
             cluster.axisOf(operand) != Cut::whole;
    });
  }

  static Obstacle::Kind refusalOf(Operation *op, const std::optional<Cut> &cut, bool late,
                                  const Cluster &cluster) {
    if (!cut)
      return Obstacle::Kind::Mixes;
    auto isSum = [&](Value operand) { return cluster.axisOf(operand) == Cut::whole; };
    if (late || llvm::any_of(op->getOperands(), isSum))
      return Obstacle::Kind::WaitsForAll;
    return agrees(op, *cut, cluster) ? Obstacle::Kind::Uneven : Obstacle::Kind::ReadsAcross;
  }

  Cluster scan(ArrayRef<Candidate> seeds) const {
    Cluster cluster;
    DenseSet<Operation *> deferred;
    // The members that large values connect to a seed.
    DenseSet<Operation *> core;
    Size parts = 0;
    int64_t idle = 0;
    for (Operation *op = seeds.front().first; op; op = op->getNextNode()) {
      if ((isa<plan::BoundaryOp>(op) && !reach.acrossBoundary) ||
          (reach.large > 0 && idle > patience))
        break;
      bool isSeed = !seeds.empty() && seeds.front().first == op;
      std::optional<Cut> cut =
          isSeed ? seeds.consume_front().second.cut : continuation(op, cluster);
      if (reach.excluded && reach.excluded->contains(op))
        cut.reset();
      bool follows = false;
      bool late = false;
      forEachInput(op, [&](Value input) {
        follows |= cluster.contains(input.getDefiningOp());
        late |= deferred.contains(input.getDefiningOp());
      });

      if (cut && !late && gcd(parts, cut->parts).highest() > 1 && agrees(op, *cut, cluster)) {
        parts = gcd(parts, cut->parts);
        if (isSeed || readsLargePiece(op, cluster, core))
          core.insert(op);
        cluster.members.insert({op, {std::move(*cut)}});
      } else if (follows || late) {
        deferred.insert(op);
        if (!cluster.obstacle && readsLargePiece(op, cluster, core))
          cluster.obstacle = {refusalOf(op, cut, late, cluster), op};
      }
      if (core.contains(op))
        idle = 0;
      else if (isHeavy(op) || op->getNumRegions() > 0)
        ++idle;
    }
    trim(cluster, core);
    return cluster;
  }

  /// Whether a member that feeds no other is better inside than after the cluster, where it would
  /// need its operands whole.
  bool isWorthEndingWith(Operation *op, const Cut &cut, const Cluster &cluster) const {
    int64_t taken = 0;
    for (Value operand : op->getOperands())
      taken += cluster.contains(operand.getDefiningOp()) ? bytesOf(operand) : 0;
    int64_t made = 0;
    for (Value result : op->getResults())
      made += bytesOf(result);
    if (cut.sums())
      return reach.large > 0 || made <= 2 * taken;
    return isHeavy(op) || (made <= taken && !isa<graph::ViewLike, graph::SaveOp>(op));
  }

  void trim(Cluster &cluster, const DenseSet<Operation *> &core) const {
    DenseSet<Operation *> kept;
    for (const auto &[op, member] : llvm::reverse(cluster.members))
      if (llvm::any_of(op->getUsers(), [&](Operation *user) { return kept.contains(user); }) ||
          (core.contains(op) && isWorthEndingWith(op, member.cut, cluster)))
        kept.insert(op);
    cluster.members.remove_if([&](const Candidate &op) { return !kept.contains(op.first); });
  }

  bool isWithinReach(Operation *producer, Operation *user) const {
    if (!producer || producer->getBlock() != user->getBlock())
      return false;
    return !reach.start || reach.start->isBeforeInBlock(producer);
  }

  /// The ops outside that could make the large pieces that members need.
  Seeds pull(const Cluster &cluster, bool throughHeavy) const {
    Seeds pulled;
    DenseSet<Operation *> seen;
    Size parts = cluster.parts();
    auto pullInto = [&](Operation *op, ArrayRef<int64_t> axes) {
      for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), axes)) {
        Operation *producer = operand.getDefiningOp();
        if (axis == Cut::whole || !isLarge(operand) || !isWithinReach(producer, op) ||
            cluster.contains(producer) || !seen.insert(producer).second)
          continue;
        bool heavy = isHeavy(producer);
        std::optional<Cut> cut = cutAlong(cast<OpResult>(operand), axis);
        if (!cut || gcd(parts, cut->parts).highest() <= 1 || (heavy ? !throughHeavy : cut->sums()))
          continue;
        parts = gcd(parts, cut->parts);
        pulled.push_back({producer, {std::move(*cut), !throughHeavy || !isRoutine(producer)}});
      }
    };
    for (const auto &[op, member] : cluster.members)
      pullInto(op, member.cut.operandAxes);
    size_t maximum = reach.large > 0 ? maxPulled : std::numeric_limits<size_t>::max();
    // The axes are copied, since `pulled` grows meanwhile.
    for (size_t next = 0; next < std::min(pulled.size(), maximum); ++next)
      pullInto(pulled[next].first, Integers(pulled[next].second.cut.operandAxes));
    return pulled;
  }

  Reach reach;
};

} // namespace

Cluster growCluster(OpResult seed, int64_t axis, Reach reach) {
  std::optional<Cut> cut = cutAlong(seed, axis);
  return cut ? Grower(reach).grow(seed.getOwner(), *cut) : Cluster();
}

} // namespace berth::stream
