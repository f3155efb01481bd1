#include "passes/kernels/BodyBuilder.h"

#include "passes/Rewriting.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;

namespace berth::kernels {

using graph::Index;

BodyBuilder::BodyBuilder(Location loc, const Storage &storage, ArrayRef<Size> loops)
    : ElementBuilder(loc), storage(storage), space(loops),
      kernel(plan::FusedOp::create(builder, "fused", builder.getFunctionType({}, {}), Shape(),
                                   Shape())) {
  builder.setInsertionPointToEnd(&kernel->getBodyRegion().emplaceBlock());
}

Value BodyBuilder::element(Value tensor, ArrayRef<Index> position, Value guard) {
  if (guard && activeGuard)
    guard = make<arith::AndIOp>(activeGuard, guard);
  llvm::SaveAndRestore narrowed(activeGuard, guard ? guard : activeGuard);

  auto identity = [](Value value) { return reinterpret_cast<intptr_t>(value.getImpl()); };
  SmallVector<int64_t, 16> key = {identity(tensor), identity(activeGuard)};
  for (const Index &index : position) {
    Index normalized = space.normalize(index);
    key.append({index.offset.key(), std::ssize(normalized.strides), std::ssize(index.variables)});
    for (Size stride : normalized.strides)
      key.push_back(stride.key());
    for (const Index::Variable &variable : index.variables)
      key.append({identity(variable.value), variable.stride.key()});
  }
  Value &scalar = built[key];
  if (!scalar)
    scalar = compute(tensor, position);
  return scalar;
}

Value BodyBuilder::compute(Value tensor, ArrayRef<Index> position) {
  if (storage.contains(tensor))
    return load(tensor, addressOf(position, shapeOf(tensor), storage.order(tensor)));
  Operation *op = tensor.getDefiningOp();
  if (auto splat = dyn_cast<graph::ConstantOp>(op))
    return arith::ConstantOp::create(builder, splat.getValue().getSplatValue<TypedAttr>());
  if (auto view = dyn_cast<graph::ViewLike>(op))
    return element(op->getOperand(0), view.getSourcePosition(*this, position), {});
  return cast<graph::Pointwise>(op).buildElement(*this, position);
}

Value BodyBuilder::load(Value tensor, const Index &address) {
  readTensors.insert(tensor);
  if (auto defined = definitions.find(tensor); defined != definitions.end()) {
    coherent &= space.normalize(address) == space.normalize(defined->second.address);
    return defined->second.scalar;
  }
  LoopSpace::Range range = space.range(address);
  bool inside = range.lowest.lowest() >= 0 && range.highest.isSurelyBelow(elementsOf(tensor));
  int64_t source = llvm::find(readTensors, tensor) - readTensors.begin();
  auto op =
      plan::LoadOp::create(builder, getElementTypeOrSelf(tensor), source, Shape(), address.offset,
                           variablePart(address), inside ? Value() : activeGuard);
  addresses[op] = address;
  return op;
}

Value BodyBuilder::variablePart(const Index &index) {
  Value sum;
  for (const Index::Variable &variable : index.variables) {
    Value term = make<arith::MulIOp>(variable.value, size(variable.stride));
    sum = sum ? make<arith::AddIOp>(sum, term) : term;
  }
  return sum;
}

Value BodyBuilder::valueOf(const Index &index) {
  Value linear;
  if (space.normalize(index).strides.empty() && index.offset.isConstant()) {
    linear = size(index.offset);
  } else {
    linear = plan::IndexOp::create(builder, builder.getI64Type(), Shape(), index.offset);
    addresses[linear.getDefiningOp()] = index;
  }
  Value rest = variablePart(index);
  return rest ? make<arith::AddIOp>(linear, rest) : linear;
}

Value BodyBuilder::within(const Index &index, Size lower, Size upper) {
  // Where the bounds fall between runs of elements, test the run: inner loops then have no branch.
  constexpr int64_t shortestRun = 8;
  LoopSpace::Range range = space.range(index);
  Size run = gcd(gcd(lower, upper), gcd(range.lowest, range.highest + 1));
  if (run.highest() >= shortestRun) {
    Division runs = space.divide(index, run);
    if (space.range(runs.remainder).highest.isSurelyBelow(run))
      return within(runs.quotient, lower / run, upper / run);
  }

  Value inside = constant(builder.getI1Type(), 1);
  auto require = [&](arith::CmpIPredicate predicate, Size bound) {
    inside =
        make<arith::AndIOp>(make<arith::CmpIOp>(predicate, valueOf(index), size(bound)), inside);
  };
  if (!lower.isSurelyAtMost(range.lowest))
    require(arith::CmpIPredicate::sge, lower);
  if (!range.highest.isSurelyBelow(upper))
    require(arith::CmpIPredicate::slt, upper);
  return inside;
}

BodyBuilder::Division BodyBuilder::divide(const Index &index, Size divisor) {
  Division division = space.divide(index, divisor);
  Size highest = space.range(division.remainder).highest;
  if (highest.isSurelyBelow(divisor))
    return division;
  ++divisionCount;
  Value rest = valueOf(division.remainder);
  int64_t carries = highest.highest() / std::max<int64_t>(divisor.lowest(), 1) + 1;
  Value carry = make<arith::DivSIOp>(rest, size(divisor));
  return {division.quotient + Index::variable(carry, carries),
          Index::variable(make<arith::RemSIOp>(rest, size(divisor)), divisor)};
}

void BodyBuilder::define(Value tensor, const Index &address, Value scalar) {
  definitions[tensor] = {address, scalar};
}

Shape BodyBuilder::heaviestStrides(unsigned loops) const {
  Shape heaviest(loops);
  std::pair<int64_t, int64_t> maximum = {0, 0};
  for (const auto &[op, address] : addresses) {
    auto load = dyn_cast<plan::LoadOp>(op);
    if (!load)
      continue;
    Index normalized = space.normalize(address);
    Shape strides(loops);
    std::pair<int64_t, int64_t> weight = {1, elementBytes(load.getType())};
    for (unsigned loop = 0; loop < loops; ++loop) {
      for (unsigned part : space.parts(loop))
        if (Size stride = LoopSpace::stride(normalized, part); stride != 0)
          strides[loop] = stride;
      weight.first *= strides[loop] != 0 ? space.size(loop).highest() : 1;
    }
    if (weight > maximum)
      std::tie(maximum, heaviest) = std::pair(weight, strides);
  }
  // An axis that the load does not walk could belong anywhere, so the others decide nothing.
  for (unsigned loop = 1; loop < loops; ++loop)
    if (heaviest[loop] == 0 && space.size(loop) != 1)
      return Shape(loops);
  return heaviest;
}

Shape BodyBuilder::settle(unsigned loop, SmallVectorImpl<unsigned> &innermostParts) const {
  Shape sizes;
  for (unsigned part : space.parts(loop)) {
    auto continues = [&](const Index &address) {
      return LoopSpace::stride(address, innermostParts.back()) ==
             LoopSpace::stride(address, part) * space.size(part);
    };
    if (!sizes.empty() && llvm::all_of(llvm::make_second_range(addresses), continues)) {
      sizes.back() *= space.size(part);
      innermostParts.back() = part;
    } else {
      sizes.push_back(space.size(part));
      innermostParts.push_back(part);
    }
  }
  return sizes;
}

FusedKernel BodyBuilder::finish(ArrayRef<Value> outputs) && {
  for (auto [number, output] : llvm::enumerate(outputs)) {
    const Definition &definition = definitions.at(output);
    auto store = plan::StoreOp::create(builder, definition.scalar, number, Shape());
    addresses[store] = definition.address;
  }
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*kernel->getBody())))
    if (op.use_empty() && !isa<plan::StoreOp>(op)) {
      addresses.erase(&op);
      op.erase();
    }

  for (auto &[op, address] : addresses)
    address = space.normalize(address);
  SmallVector<unsigned> loops;
  kernel->setRows(settle(0, loops));
  kernel->setLanes(settle(1, loops));

  llvm::SetVector<Value> inputs;
  for (auto &[op, address] : addresses) {
    op->setAttr("strides", bounded::SizesAttr::get(builder.getContext(),
                                                   llvm::map_to_vector(loops, [&](unsigned at) {
                                                     return LoopSpace::stride(address, at);
                                                   })));
    if (auto load = dyn_cast<plan::LoadOp>(op)) {
      Value tensor = readTensors[load.getSource()];
      inputs.insert(tensor);
      load.setSource(llvm::find(inputs, tensor) - inputs.begin());
    }
  }
  auto typesOf = [&](ArrayRef<Value> values) {
    return llvm::map_to_vector(values,
                               [&](Value x) -> Type { return storedType(x, storage.order(x)); });
  };
  kernel->setSignature(builder.getFunctionType(typesOf(inputs.getArrayRef()), typesOf(outputs)));
  mergeEqualValues(kernel.get());
  return {std::move(kernel), inputs.takeVector(), SmallVector<Value>(outputs)};
}

} // namespace berth::kernels
