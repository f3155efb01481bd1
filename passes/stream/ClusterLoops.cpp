// A loop carries a counter and each of the cluster's outputs. A sum is carried as the total so far;
// any other output as a whole tensor of zeros, to which each iteration adds its piece. A total of
// 16-bit pieces is kept in f32.

#include "passes/stream/ClusterLoops.h"

#include "dialects/graph/Formulas.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::stream {
namespace {

using graph::Expr;

/// The first of the sums that add up to `total`, each the addend of the next.
OpResult firstOfSums(const Cluster &cluster, Value total) {
  while (true) {
    Operation *op = total.getDefiningOp();
    std::optional<unsigned> addend = cluster.members.lookup(op).cut.addend;
    if (!addend || cluster.axisOf(op->getOperand(*addend)) != Cut::whole)
      return cast<OpResult>(total);
    total = op->getOperand(*addend);
  }
}

/// Counted in the cluster's parts.
struct Pieces {
  int64_t first;
  Size size;
  int64_t count;
  Size pitch = size;
};

/// The least headroom of the sizes that callers set, and that the cluster has but does not cut.
Size headroomOf(const Cluster &cluster, int64_t pieces) {
  llvm::SmallSetVector<const Atom *, 4> atoms;
  for (const auto &[op, member] : cluster.members)
    atoms.insert_range(bounded::atomsIn(op->getResultTypes()));
  cluster.parts().forEachAtom([&](const Atom &atom) { atoms.remove(&atom); });
  Size least = std::min(pieces, Size::maxHeadroom);
  for (Size given : plan::givenSizes(cluster.members.front().first->getParentOfType<ModuleOp>()))
    if (atoms.contains(given.atom()) && least != 1)
      least = Size::headroom(*given.atom(), least);
  return least.stretches() ? least : 1;
}

SmallVector<Pieces, 2> cutUp(const Cluster &cluster, LoopShape shape) {
  Size parts = cluster.parts();
  int64_t length = shape.partsPerPiece;
  int64_t count = parts.highest() / length;
  int64_t rest = parts.highest() % length;
  int64_t pieces = count + (rest > 0 ? 1 : 0);
  Size pitch = length * (shape.stretches ? headroomOf(cluster, pieces) : 1);
  if (parts.isConstant() && pitch.isConstant())
    return {{0, length, count}, {count * length, rest, 1}};
  int64_t depth = 0;
  Operation *member = cluster.members.back().first;
  for (Operation *op = member->getParentOp(); isa<plan::LoopOp>(op); op = op->getParentOp())
    ++depth;
  return {{0, Size::piece(parts, pitch, depth), pieces, pitch}};
}

class BodyWriter {
public:
  BodyWriter(const Cluster &cluster, Size parts, Pieces pieces, plan::LoopOp loop)
      : cluster(cluster), parts(parts), pieces(pieces), b(loop.getLoc(), loop.getContext()) {
    SmallVector<Location> locations(loop.getNumResults(), loop.getLoc());
    body = b.createBlock(&loop.getBodyRegion(), {}, loop.getResultTypes(), locations);
  }

  /// A boundary goes before `firstOfBackward`, if that is given.
  void write(ArrayRef<Value> outputs, Operation *firstOfBackward) {
    for (auto [output, carried] : llvm::zip_equal(outputs, body->getArguments().drop_front())) {
      soFar[output] = carried;
      if (cluster.axisOf(output) == Cut::whole)
        totals[firstOfSums(cluster, output)] = carried;
    }
    for (const auto &[op, member] : cluster.members) {
      b.setLoc(op->getLoc());
      if (op == firstOfBackward) {
        plan::BoundaryOp::create(b);
        // Cutting an input again is cheaper than saving the piece.
        outerPieces.clear();
      }
      cloneInPieces(op, member.cut);
    }
    SmallVector<Value> next = {b.of(counter()) + 1};
    for (Value output : outputs)
      next.push_back(soFar.at(output));
    plan::YieldOp::create(b, next);
  }

private:
  Value counter() const { return body->getArgument(0); }

  TensorType pieceType(Value value, int64_t axis) const {
    Shape shape(shapeOf(value));
    if (axis != Cut::whole)
      shape[axis] = shape[axis] / parts * pieces.size;
    return typeOf(value).clone(shape);
  }

  Value pieceOf(Value value, int64_t axis) {
    if (cluster.axisOf(value) == axis)
      return inner.at(value);
    if (axis == Cut::whole)
      return value;
    Value &piece = outerPieces[{value, axis}];
    if (piece)
      return piece;
    Size unit = shapeOf(value)[axis] / parts;
    Attribute pitch = pieces.size.isConstant()
                          ? Attribute()
                          : bounded::attributeOf(b.getContext(), unit * pieces.pitch);
    piece = graph::PieceOp::create(b, pieceType(value, axis), value, counter(), axis,
                                   unit * pieces.first, pitch);
    return piece;
  }

  void cloneInPieces(Operation *op, const Cut &cut) {
    SmallVector<Value> operands;
    for (auto [operand, axis] : llvm::zip_equal(op->getOperands(), cut.operandAxes))
      operands.push_back(pieceOf(operand, axis));
    SmallVector<Type> types;
    for (auto [result, axis] : llvm::zip_equal(op->getResults(), cut.resultAxes))
      types.push_back(pieceType(result, axis));
    if (Value total = totals.lookup(op->getResult(0)); total && cut.addend)
      operands[*cut.addend] = total;
    if (cut.addend)
      types.front() =
          cast<TensorType>(types.front()).clone(getElementTypeOrSelf(operands[*cut.addend]));

    Operation *copy = clone(b, op, types, operands);
    for (auto [result, made, axis] :
         llvm::zip_equal(op->getResults(), copy->getResults(), cut.resultAxes)) {
      Value piece = made;
      if (Value total = totals.lookup(result); total && !cut.addend)
        piece = b.of(total) + b.of(piece).cast(getElementTypeOrSelf(total));
      inner[result] = piece;
      if (Value whole = soFar.lookup(result))
        soFar[result] = axis == Cut::whole ? piece : collect(b.of(whole), b.of(piece), axis);
    }
  }

  Value collect(Expr whole, Expr piece, int64_t axis) {
    Shape along(whole.rank(), 1);
    along[axis] = whole.shape()[axis];
    Value positions = pieceOf(whole.positions(axis).reshape(along), axis);
    return graph::ScatterAddOp::create(b, Value(whole), positions,
                                       Value(piece.cast(whole.type().getElementType())), axis);
  }

  const Cluster &cluster;
  Size parts;
  Pieces pieces;
  graph::ExprBuilder b;
  Block *body;
  /// What stands for each member's result in one iteration.
  DenseMap<Value, Value> inner;
  DenseMap<std::pair<Value, int64_t>, Value> outerPieces;
  /// For each output, what the loop carries.
  DenseMap<Value, Value> soFar;
  /// For the first sum of each chain, the total of the earlier iterations.
  DenseMap<Value, Value> totals;
};

Value initialValue(const Cluster &cluster, Value output, graph::ExprBuilder &b) {
  b.setLoc(output.getLoc());
  if (cluster.axisOf(output) != Cut::whole)
    return b.filled(collectedType(output), 0);
  Operation *first = firstOfSums(cluster, output).getOwner();
  if (std::optional<unsigned> addend = cluster.members.lookup(first).cut.addend)
    return b.of(first->getOperand(*addend)).cast(accumulatorOf(output)).broadcast(shapeOf(output));
  return b.filled(typeOf(output).clone(accumulatorOf(output)), 0);
}

/// The ops among the members that must wait for the cluster to end.
SmallVector<Operation *> dependents(const Cluster &cluster) {
  SmallVector<Operation *> found;
  DenseSet<Operation *> sources;
  Operation *last = cluster.members.back().first;
  for (Operation *op = cluster.members.front().first; op != last; op = op->getNextNode()) {
    if (const auto *member = cluster.members.find(op); member != cluster.members.end()) {
      if (!member->second.copied)
        sources.insert(op);
      continue;
    }
    bool depends = false;
    forEachInput(op, [&](Value input) { depends |= sources.contains(input.getDefiningOp()); });
    if (depends) {
      sources.insert(op);
      found.push_back(op);
    }
  }
  return found;
}

void markAsForward(Operation *root) {
  root->walk([](graph::Routine op) {
    op->setAttr(plan::forwardAttribute, UnitAttr::get(op.getContext()));
  });
}

} // namespace

SmallVector<plan::LoopOp, 2> buildLoops(const Cluster &cluster, LoopShape shape, Location loc,
                                        Operation *boundary) {
  Operation *last = cluster.members.back().first;
  SmallVector<Operation *> waiting = dependents(cluster);
  Operation *firstOfBackward = nullptr;
  if (boundary && boundary->isBeforeInBlock(last)) {
    auto ops = llvm::to_vector(llvm::make_first_range(cluster.members));
    auto isForward = [&](Operation *op) { return op->isBeforeInBlock(boundary); };
    firstOfBackward = *llvm::partition_point(ops, isForward);
    for (Operation *op : llvm::concat<Operation *>(ops, waiting))
      if (isForward(op))
        markAsForward(op);
  }

  graph::ExprBuilder b(last->getNextNode());
  SmallVector<Value> outputs = cluster.outputs();
  SmallVector<Value> carried = {Value()};
  for (Value output : outputs)
    carried.push_back(initialValue(cluster, output, b));

  SmallVector<plan::LoopOp, 2> loops;
  Size parts = cluster.parts();
  b.setLoc(loc);
  for (Pieces pieces : cutUp(cluster, shape)) {
    if (pieces.size == 0)
      continue;
    carried.front() = b.filled(TensorType::get({}, b.getI64Type()), 0);
    auto loop = plan::LoopOp::create(b, ValueRange(carried).getTypes(), pieces.count, carried);
    BodyWriter(cluster, parts, pieces, loop)
        .write(outputs, shape.holdsBoundary ? firstOfBackward : nullptr);
    carried.assign(loop.result_begin(), loop.result_end());
    loops.push_back(loop);
  }

  for (auto [output, result] : llvm::zip_equal(outputs, ArrayRef(carried).drop_front()))
    output.replaceUsesWithIf(b.of(result).cast(getElementTypeOrSelf(output)),
                             [&](OpOperand &use) { return !cluster.contains(use.getOwner()); });
  for (Operation *op : waiting)
    op->moveBefore(b.getInsertionBlock(), b.getInsertionPoint());
  for (const auto &[op, member] : llvm::reverse(cluster.members))
    if (op->use_empty())
      op->erase();
  if (shape.holdsBoundary)
    boundary->erase();
  return loops;
}

} // namespace berth::stream
