// Builds axis signatures, and gives each op's.

#include "dialects/graph/GraphOps.h"

#include <map>

using namespace mlir;

namespace berth::graph {

AxisSignature::AxisSignature(Operation *op) : operandCount(op->getNumOperands()) {
  for (Value tensor :
       llvm::concat<Value>(ValueRange(op->getOperands()), ValueRange(op->getResults()))) {
    shapes.push_back(shapeOf(tensor));
    axes.emplace_back(rankOf(tensor));
  }
}

Size AxisSignature::undivided(Place place) const {
  Size rest = shapes[place.tensor][place.axis];
  for (Factor factor : axes[place.tensor][place.axis])
    rest /= sizes[factor];
  return rest;
}

void AxisSignature::join(ArrayRef<Place> places) {
  auto divisible = llvm::filter_to_vector(
      places, [&](Place at) { return undivided(at) != 1 && undivided(at) != 0; });
  Size size = 0;
  for (Place place : divisible)
    size = gcd(size, undivided(place));
  if (size == 0 || size == 1)
    return;
  for (Place place : divisible)
    axes[place.tensor][place.axis].push_back(sizes.size());
  sizes.push_back(size);
}

AxisSignature AxisSignature::broadcasting(Operation *op, ArrayRef<int64_t> mixed) {
  AxisSignature signature(op);
  int64_t rank = rankOf(op->getResult(0));
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (llvm::is_contained(mixed, axis))
      continue;
    SmallVector<Place> places;
    for (auto [tensor, shape] : llvm::enumerate(signature.shapes))
      if (int64_t own = axis - (rank - std::ssize(shape)); own >= 0)
        places.push_back({static_cast<unsigned>(tensor), own});
    signature.join(places);
  }
  return signature;
}

AxisSignature AxisSignature::reducing(Operation *op, ArrayRef<int64_t> axes, bool summed) {
  AxisSignature signature(op);
  int64_t rank = rankOf(op->getOperand(0));
  bool keep = rank == rankOf(op->getResult(0));
  for (int64_t axis = 0, resultAxis = 0; axis < rank; ++axis) {
    bool reduced = llvm::is_contained(axes, axis);
    if (!reduced)
      signature.join({{0, axis}, {1, resultAxis}});
    else if (summed)
      signature.join({{0, axis}});
    resultAxis += keep || !reduced ? 1 : 0;
  }
  return signature;
}

AxisSignature AxisSignature::einsum(Operation *op, ArrayRef<StringRef> terms) {
  AxisSignature signature(op);
  // Batch axes are keyed by their distance from the named ones, negated so as not to meet letters.
  std::map<int64_t, SmallVector<Place>> placesByKey;
  for (auto [tensor, term, shape] : llvm::enumerate(terms, signature.shapes)) {
    StringRef letters = term.ltrim('*');
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      int64_t letter = axis - (std::ssize(shape) - std::ssize(letters));
      int64_t key = letter < 0 ? letter : letters[letter];
      if (key != '_')
        placesByKey[key].push_back({static_cast<unsigned>(tensor), axis});
    }
  }
  for (auto &[key, places] : placesByKey)
    signature.join(places);
  return signature;
}

SmallVector<ReshapeGroup> reshapeGroups(ArrayRef<Size> from, ArrayRef<Size> to) {
  SmallVector<ReshapeGroup> groups;
  for (size_t i = 0, j = 0; i < from.size() || j < to.size();) {
    size_t firstFrom = i;
    size_t firstTo = j;
    Size before = i < from.size() ? from[i++] : 1;
    Size after = j < to.size() ? to[j++] : 1;
    while (before != after && (i < from.size() || j < to.size())) {
      bool isBehind = after.isMultipleOf(before) ||
                      (!before.isMultipleOf(after) && before.highest() < after.highest());
      if (j == to.size() || (isBehind && i < from.size()))
        before *= from[i++];
      else
        after *= to[j++];
    }
    groups.push_back(
        {firstFrom, firstTo, from.slice(firstFrom, i - firstFrom), to.slice(firstTo, j - firstTo)});
  }
  return groups;
}

AxisSignature ReshapeOp::getAxisSignature() {
  AxisSignature signature(*this);
  if (getType().getNumElements() == 0)
    return signature;
  for (const ReshapeGroup &group : reshapeGroups(shapeOf(getInput()), getType().getShape())) {
    AxisSignature::Place from = {0, static_cast<int64_t>(group.firstFrom)};
    AxisSignature::Place to = {1, static_cast<int64_t>(group.firstTo)};
    int64_t fromEnd = from.axis + std::ssize(group.from);
    int64_t toEnd = to.axis + std::ssize(group.to);
    while (from.axis < fromEnd && to.axis < toEnd) {
      // An axis of at most one position, as a loop's piece may be, does not change the order.
      if (signature.undivided(from).highest() <= 1)
        ++from.axis;
      else if (signature.undivided(to).highest() <= 1)
        ++to.axis;
      else if (gcd(signature.undivided(from), signature.undivided(to)) == 1)
        break;
      else
        signature.join({from, to});
    }
  }
  return signature;
}

AxisSignature TransposeOp::getAxisSignature() {
  AxisSignature signature(*this);
  for (auto [to, from] : llvm::enumerate(getOrder()))
    signature.join({{0, from}, {1, static_cast<int64_t>(to)}});
  return signature;
}

static AxisSignature mixing(Operation *op, ArrayRef<int64_t> axes) {
  return AxisSignature::broadcasting(op, axes);
}

AxisSignature BroadcastOp::getAxisSignature() { return mixing(*this, {}); }
AxisSignature SaveOp::getAxisSignature() { return mixing(*this, {}); }
AxisSignature StraightThroughOp::getAxisSignature() { return mixing(*this, {}); }
AxisSignature LiveRowsOp::getAxisSignature() { return mixing(*this, {}); }
AxisSignature SliceOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature ReverseOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature PadOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature ConcatOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature CumsumOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature SoftmaxOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature LogSoftmaxOp::getAxisSignature() { return mixing(*this, getAxis()); }
AxisSignature NormalizeOp::getAxisSignature() { return mixing(*this, getAxes()); }
AxisSignature RmsNormalizeOp::getAxisSignature() { return mixing(*this, getAxes()); }

AxisSignature GatherOp::getAxisSignature() {
  AxisSignature signature = mixing(*this, getAxis());
  signature.join({{1, getAxis()}, {2, getAxis()}});
  return signature;
}

AxisSignature ScatterAddOp::getAxisSignature() {
  AxisSignature signature = mixing(*this, getAxis());
  signature.join({{1, getAxis()}, {2, getAxis()}});
  signature.addend = 0;
  return signature;
}

AxisSignature MatmulOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"*mk", "*kn", "*mn"});
}

AxisSignature GemmOp::getAxisSignature() {
  if (!getAddend())
    return AxisSignature::einsum(*this, {"*mk", "*kn", "*mn"});
  AxisSignature signature = AxisSignature::einsum(*this, {"*mk", "*kn", "*mn", "*mn"});
  signature.addend = getAddendMutable()[0].getOperandNumber();
  return signature;
}

AxisSignature EmbeddingOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"_c", "*", "*c"});
}

AxisSignature CrossEntropyOp::getAxisSignature() {
  return AxisSignature::einsum(*this, {"*_", "*", "*"});
}

/// `rest` are the terms that follow query, key, value, mask, seeds and tags. In a band a
/// query's position matters, so `q` is no factor.
template <typename Op>
static AxisSignature attending(Op op, ArrayRef<StringRef> rest) {
  SmallVector<std::string> terms = {"bhq_", "bh__", "bh__"};
  if (op.getMask())
    terms.emplace_back("bhq_");
  if (op.getSeeds())
    terms.emplace_back("bhq");
  if constexpr (!std::is_same_v<Op, AttentionOp>)
    if (op.getKeyTags())
      terms.append({"bhq_", "bh__"});
  terms.append(rest.begin(), rest.end());
  if (op.getCausal() || op.getWindow())
    for (std::string &term : terms)
      llvm::replace(term, 'q', '_');
  return AxisSignature::einsum(op, SmallVector<StringRef>(terms.begin(), terms.end()));
}

AxisSignature AttentionOp::getAxisSignature() { return attending(*this, {"bhq_"}); }
AxisSignature AttentionForwardOp::getAxisSignature() { return attending(*this, {"bhq_", "bhq"}); }

// The cotangents of keys and values are sums over queries, and over heads that share them.
AxisSignature AttentionBackwardOp::getAxisSignature() {
  return attending(*this, {"bhq_", "bhq", "bhq_", "bhq_", "bh__", "bh__"});
}

} // namespace berth::graph
