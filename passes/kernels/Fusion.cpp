// A value joins a kernel if that saves reading something twice, and if one loop nest can compute
// both. Whether it can is found by building the kernel: a member may use another only at the very
// element that the other computes in the same iteration of the loops.

#include "passes/kernels/Fusion.h"

#include "passes/Rewriting.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

using namespace mlir;

namespace berth::kernels {

using graph::Index;

namespace {

constexpr size_t maxMembers = 24;
constexpr size_t placesKept = 6;
/// How far back a value looks for a kernel to join.
constexpr size_t maxCandidates = 32;

bool isReduction(Operation *op) { return isa<graph::Reduction>(op); }

} // namespace

Value Fusion::Member::walked() const { return isReduction(op) ? op->getOperand(0) : value(); }

bool Fusion::Member::isReduced(int64_t axis) const {
  auto reduction = dyn_cast<graph::Reduction>(op);
  return reduction && llvm::is_contained(reduction.getAxes(), axis);
}

bool Fusion::Member::reducesRows() const {
  auto axes =
      llvm::filter_to_vector(walk, [&](int64_t axis) { return shapeOf(walked())[axis] != 1; });
  return std::ranges::is_partitioned(axes, [&](int64_t axis) { return !isReduced(axis); });
}

/// The natural order follows the heaviest operand, but a routine that could not read it wins.
AxisOrder Fusion::chooseOrder(Value value, const AxisOrder &natural) const {
  SmallVector<graph::RoutineOperand> readers;
  forEachUseThroughViews(value, [&](OpOperand &use) {
    if (auto routine = dyn_cast<graph::Routine>(use.getOwner()))
      for (const graph::RoutineOperand &operand : routine.getRoutineCall().operands)
        if (operand.use == &use)
          readers.push_back(operand);
  });
  SmallVector<AxisOrder> candidates = {natural};
  for (const graph::RoutineOperand &reader : readers)
    if (AxisOrder order = orderSeenThrough(reader.use->get());
        !llvm::is_contained(candidates, order))
      candidates.push_back(order);
  auto copiesNeeded = [&](const AxisOrder &order) {
    return llvm::count_if(
        readers, [&](const graph::RoutineOperand &reader) { return !routineView(reader, order); });
  };
  return *std::ranges::min_element(candidates, {}, copiesNeeded);
}

Fusion::Member Fusion::describe(Operation *op) {
  Member member = {op, {}, {}};
  ArrayRef<Size> shape = shapeOf(member.walked());
  BodyBuilder probe(op->getLoc(), storage, shape);
  graph::Position position;
  for (unsigned axis = 0; axis < shape.size(); ++axis)
    position.push_back(Index::counter(axis));
  if (isReduction(op))
    probe.element(member.walked(), position, {});
  else
    cast<graph::Pointwise>(op).buildElement(probe, position);
  member.reads.assign(probe.reads().begin(), probe.reads().end());
  member.divisions = probe.divisions();

  member.walk = orderByStrides(probe.heaviestStrides(shape.size()));
  if (isa<graph::CopyOp>(op))
    member.walk = rowMajor(std::ssize(shape));
  else if (!isReduction(op))
    member.walk = chooseOrder(member.value(), member.walk);

  AxisOrder order = member.walk;
  if (auto reduction = dyn_cast<graph::Reduction>(op); reduction && !reduction.getKeep()) {
    llvm::erase_if(order, [&](int64_t axis) { return member.isReduced(axis); });
    for (int64_t &axis : order)
      axis -= llvm::lower_bound(reduction.getAxes(), axis) - reduction.getAxes().begin();
  }
  storage.set(member.value(), order);
  return member;
}

bool Fusion::gainsFromJoining(const Group &group, const Member &member) {
  int64_t size = maxElementsOf(member.walked());
  return llvm::any_of(group, [&](const Member &other) {
    // Scalars share a kernel just to save launches.
    if (size == 1 && elementsOf(other.walked()) == 1)
      return true;
    return llvm::any_of(member.reads, [&](Value read) {
      bool isLarge = 8 * maxElementsOf(read) >= size && maxElementsOf(read) > 1;
      return read == other.value() || (isLarge && llvm::is_contained(other.reads, read));
    });
  });
}

/// It leaves places for what would gain from joining it, such as the rest of an update.
bool Fusion::mayShareLaunch(const Group &group, const Member &member) const {
  Size size = elementsOf(member.walked());
  auto isAlike = [&](const Member &m) {
    return !isReduction(m.op) && elementsOf(m.value()) == size;
  };
  return size.highest() <= sharesLaunchUpTo && group.size() + placesKept <= maxMembers &&
         isAlike(member) && llvm::all_of(group, isAlike);
}

bool Fusion::fitsOneLoopNest(const Group &group) {
  const auto *reduction = llvm::find_if(group, [](const Member &m) { return isReduction(m.op); });
  if (reduction == group.end())
    return elementsOf(group.back().value()) == elementsOf(group.front().value());

  Size rows = elementsOf(reduction->value());
  Size all = elementsOf(reduction->walked());
  bool alongRows = reduction->reducesRows();
  DenseSet<Value> made;
  return llvm::all_of(group, [&](const Member &member) {
    bool readsMade = llvm::any_of(member.reads, [&](Value read) { return made.contains(read); });
    made.insert(member.value());
    Size size = elementsOf(member.value());
    // Down columns, a second sweep or a store for each lane would stride across memory.
    if (isReduction(member.op))
      return size == rows && elementsOf(member.walked()) == all &&
             member.reducesRows() == alongRows && (alongRows || !readsMade);
    // A copy may be an update of state, which only a kernel without lanes can make in place.
    return !isa<graph::CopyOp>(member.op) && (size == rows || (size == all && alongRows));
  });
}

std::unique_ptr<BodyBuilder> Fusion::build(const Group &group) const {
  const auto *first = llvm::find_if(group, [](const Member &m) { return isReduction(m.op); });
  first = first == group.end() ? group.begin() : first;
  Size rows = elementsOf(first->value());
  Size lanes = elementsOf(first->walked()) / rows;
  auto body = std::make_unique<BodyBuilder>(first->op->getLoc(), storage, Shape{rows, lanes});
  const Index row = Index::counter(0);
  const Index lane = Index::counter(1);

  for (const Member &member : group) {
    ArrayRef<Size> shape = shapeOf(member.walked());
    graph::Position position(shape.size());
    auto spread = [&](const Index &counter, bool reduced) {
      auto axes = llvm::filter_to_vector(
          member.walk, [&](int64_t axis) { return member.isReduced(axis) == reduced; });
      auto sizes = llvm::map_to_vector(axes, [&](int64_t axis) { return shape[axis]; });
      for (auto [axis, index] : llvm::zip_equal(axes, body->delinearize(counter, sizes)))
        position[axis] = index;
    };
    Index address = elementsOf(member.value()) == rows ? row : row * lanes + lane;
    spread(address, /*reduced=*/false);
    spread(lane, /*reduced=*/true);

    Value scalar;
    if (auto reduction = dyn_cast<graph::Reduction>(member.op)) {
      scalar = body->element(member.walked(), position, {});
      if (lanes != 1)
        scalar =
            body->make<plan::ReduceOp>(*plan::symbolizeCombiner(reduction.getCombiner()), scalar);
    } else {
      scalar = cast<graph::Pointwise>(member.op).buildElement(*body, position);
    }
    body->define(member.value(), address, scalar);
  }
  return body;
}

bool Fusion::tryJoining(Group &group, const Member &member) const {
  if (group.size() >= maxMembers)
    return false;
  group.push_back(member);
  if (fitsOneLoopNest(group)) {
    int64_t divisionsApart = 0;
    for (const Member &each : group)
      divisionsApart += each.divisions;
    std::unique_ptr<BodyBuilder> body = build(group);
    if (body->isCoherent() && body->divisions() <= divisionsApart)
      return true;
  }
  group.pop_back();
  return false;
}

void Fusion::add(Operation *op) {
  Member member = describe(op);
  auto feeds = [&](const Member &other) { return llvm::is_contained(member.reads, other.value()); };
  // It can run no earlier than the last kernel that it reads from.
  size_t earliest = groups.size();
  while (earliest > 0 && groups.size() - earliest < maxCandidates)
    if (llvm::any_of(groups[--earliest], feeds))
      break;
  for (Group &group : llvm::drop_begin(groups, earliest))
    if (gainsFromJoining(group, member) && tryJoining(group, member))
      return;
  for (Group &group : llvm::reverse(llvm::drop_begin(groups, earliest)))
    if (mayShareLaunch(group, member) && tryJoining(group, member))
      return;
  groups.push_back({member});
}

bool Fusion::isNeededOutside(Value value, const Group &group) const {
  llvm::SetVector<Operation *> users(value.user_begin(), value.user_end());
  for (size_t next = 0; next < users.size(); ++next) {
    Operation *user = users[next];
    if (llvm::any_of(group, [&](const Member &member) { return member.op == user; }))
      continue;
    if (user->getNumResults() == 0 || storage.contains(user->getResult(0)))
      return true;
    users.insert_range(user->getUsers());
  }
  return false;
}

std::vector<FusedKernel> Fusion::takeKernels() {
  std::vector<FusedKernel> kernels;
  for (const Group &group : groups) {
    SmallVector<Value> outputs;
    for (const Member &member : group)
      if (isNeededOutside(member.value(), group))
        outputs.push_back(member.value());
    if (!outputs.empty())
      kernels.push_back(std::move(*build(group)).finish(outputs));
  }
  groups.clear();
  return kernels;
}

} // namespace berth::kernels
