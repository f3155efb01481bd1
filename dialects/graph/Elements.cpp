// Where each element of a view comes from, and how the pointwise ops that are not elementwise
// compute theirs.

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace mlir;

namespace berth::graph {

Position ReshapeOp::getSourcePosition(IndexAlgebra &algebra, ArrayRef<Index> position) {
  ArrayRef<Size> from = shapeOf(getInput());
  Position source;
  for (const ReshapeGroup &group : reshapeGroups(from, getType().getShape())) {
    Index linear = linearize(position.slice(group.firstTo, group.to.size()), group.to);
    source.append(algebra.delinearize(linear, group.from));
  }
  return source;
}

Position BroadcastOp::getSourcePosition(IndexAlgebra &, ArrayRef<Index> position) {
  return unbroadcast(position, shapeOf(getInput()));
}

Position TransposeOp::getSourcePosition(IndexAlgebra &, ArrayRef<Index> position) {
  Position source(position.size());
  for (auto [axis, index] : llvm::zip_equal(getOrder(), position))
    source[axis] = index;
  return source;
}

Position SliceOp::getSourcePosition(IndexAlgebra &, ArrayRef<Index> position) {
  Position source(position);
  source[getAxis()] = position[getAxis()] * getStep() + getStart();
  return source;
}

Position ReverseOp::getSourcePosition(IndexAlgebra &, ArrayRef<Index> position) {
  Position source(position);
  source[getAxis()] = position[getAxis()] * -1 + (getType().getDimSize(getAxis()) - 1);
  return source;
}

Value CopyOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  return b.element(getInput(), position, {});
}

Value PieceOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  Size pitch = getPitch().value_or(getType().getDimSize(getAxis()));
  Size pieces = (shapeOf(getInput())[getAxis()] - getStart()).dividedBy(pitch).quotient;
  if (!pieces.isConstant() || getPitch())
    pieces = boundsOf(getInput())[getAxis()];
  Index number = Index::variable(b.element(getNumber(), {}, {}), pieces);
  Position source(position);
  source[getAxis()] = position[getAxis()] + number * pitch + getStart();
  return b.element(getInput(), source, {});
}

Value IotaOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  return b.valueOf(position.front());
}

Value SizeOp::buildElement(ElementBuilder &b, ArrayRef<Index>) { return b.size(getSize()); }

Value LiveRowsOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  return b.element(getInput(), position, {});
}

Value PadOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  const Index &padded = position[getAxis()];
  Value inside = b.within(padded, getBefore(), getType().getDimSize(getAxis()) - getAfter());
  IndexAlgebra::Division place = b.divide(padded + -getBefore(), getBetween() + 1);
  inside = b.make<arith::AndIOp>(inside, b.within(place.remainder, 0, 1));

  Position source(position);
  source[getAxis()] = place.quotient;
  Value element = b.element(getInput(), source, inside);
  return b.make<arith::SelectOp>(inside, element, b.constant(element.getType(), 0));
}

Value ConcatOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  Value joined;
  Size start = 0;
  for (Value input : getInputs()) {
    Size stop = start + shapeOf(input)[getAxis()];
    Value inside = b.within(position[getAxis()], start, stop);
    Position source(position);
    source[getAxis()] = position[getAxis()] + -start;
    Value element = b.element(input, source, inside);
    joined = joined ? b.make<arith::SelectOp>(inside, element, joined) : element;
    start = stop;
  }
  return joined;
}

// Clamping keeps a bad index from ever reaching memory; graph.check_index reports it.
Value GatherOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  Size bound = shapeOf(getInput())[getAxis()];
  Value index = b.element(getIndices(), unbroadcast(position, shapeOf(getIndices())), {});
  index = b.make<arith::MaxSIOp>(index, b.integer(0));
  // Even a tensor that is empty in this call has room for an element.
  Value last = b.size(bound - 1);
  if (bound.lowest() == 0)
    last = b.make<arith::MaxSIOp>(last, b.integer(0));
  index = b.make<arith::MinSIOp>(index, last);

  Position source(position);
  source[getAxis()] = Index::variable(index, bound);
  return b.element(getInput(), unbroadcast(source, shapeOf(getInput())), {});
}

/// Output `n` of SplitMix64 (Steele, Lea and Flood, 2014), with Stafford's "Mix13" constants.
static Value splitMix(ElementBuilder &b, Value seed, Value n) {
  auto times = [&](Value x, uint64_t factor) {
    return b.make<arith::MulIOp>(x, b.integer(static_cast<int64_t>(factor)));
  };
  auto stir = [&](Value x, int64_t shift) {
    return b.make<arith::XOrIOp>(x, b.make<arith::ShRUIOp>(x, b.integer(shift)));
  };
  Value count = b.make<arith::AddIOp>(n, b.integer(1));
  Value x = b.make<arith::AddIOp>(seed, times(count, 0x9e3779b97f4a7c15));
  x = times(stir(x, 30), 0xbf58476d1ce4e5b9);
  x = times(stir(x, 27), 0x94d049bb133111eb);
  return stir(x, 31);
}

int64_t UniformOp::getElementCost() { return 24; }

// The seed's stream gives a seed for each call, and that one's a seed for each site.
Value UniformOp::buildElement(ElementBuilder &b, ArrayRef<Index> position) {
  constexpr int64_t precision = 24;
  Value seed = b.element(getState(), Index{0}, {});
  seed = splitMix(b, seed, b.element(getState(), Index{1}, {}));
  seed = splitMix(b, seed, b.integer(getSite()));
  Value bits = splitMix(b, seed, b.valueOf(linearize(position, getType().getShape())));
  if (!isFloat(getResult()))
    return bits;
  bits = b.make<arith::ShRUIOp>(bits, b.integer(64 - precision));

  Type f32 = getType().getElementType();
  Value whole = b.make<arith::TruncIOp>(IntegerType::get(getContext(), 32), bits);
  Value number = b.make<arith::SIToFPOp>(f32, whole);
  return b.make<arith::MulFOp>(number, b.constant(f32, 1.0 / (1 << precision)));
}

} // namespace berth::graph
