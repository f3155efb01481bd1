#include "passes/simplify/ElementRanges.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

using namespace mlir;

namespace berth::simplify {

using graph::Index;

namespace {

/// Elements of other tensors that one formula may spell out; any more count as unknown.
constexpr int64_t maxElements = 512;

ConstantIntRanges anything(Type type) {
  return ConstantIntRanges::maxRange(type.getIntOrFloatBitWidth());
}

ConstantIntRanges exactly(Attribute scalar) {
  if (auto number = dyn_cast<FloatAttr>(scalar))
    return ConstantIntRanges::constant(number.getValue().bitcastToAPInt());
  return ConstantIntRanges::constant(cast<IntegerAttr>(scalar).getValue());
}

Attribute attributeOf(Type type, const APInt &bits) {
  if (auto floats = dyn_cast<FloatType>(type))
    return FloatAttr::get(type, APFloat(floats.getFloatSemantics(), bits));
  return IntegerAttr::get(type, bits);
}

} // namespace

class ElementRanges::Builder : public graph::ElementBuilder {
public:
  Builder(Location loc, ElementRanges &owner, const Assumptions &assumed)
      : ElementBuilder(loc), owner(owner), assumed(assumed) {
    builder.setInsertionPointToEnd(&owner.formula);
  }

  Value variable(Bounds values) {
    owner.whole.push_back(values);
    return owner.formula.addArgument(builder.getI64Type(), builder.getLoc());
  }

  Value element(Value tensor, ArrayRef<Index> position, Value) override {
    for (const auto &[known, scalar] : built[tensor])
      if (ArrayRef(known) == position)
        return scalar;
    Value scalar = compute(tensor, position);
    built[tensor].emplace_back(position, scalar);
    return scalar;
  }

  Value valueOf(const Index &index) override {
    Value sum = valueOf(index.offset);
    for (const Index::Variable &term : index.variables)
      sum = make<arith::AddIOp>(make<arith::MulIOp>(term.value, valueOf(term.stride)), sum);
    return sum;
  }

  Value within(const Index &index, Size lower, Size upper) override {
    Value value = valueOf(index);
    Value above = make<arith::CmpIOp>(arith::CmpIPredicate::sge, value, valueOf(lower));
    Value below = make<arith::CmpIOp>(arith::CmpIPredicate::slt, value, valueOf(upper));
    return make<arith::AndIOp>(above, below);
  }

  Division divide(const Index &index, Size divisor) override {
    // Ranges would lose what ties a product to its factors.
    if (std::optional<Division> exact =
            divisor.isConstant() ? std::nullopt : byTerms(index, divisor))
      return *exact;
    Value value = valueOf(index);
    constexpr int64_t unbounded = int64_t{1} << 40;
    return {Index::variable(make<arith::DivSIOp>(value, valueOf(divisor)), unbounded),
            Index::variable(make<arith::RemSIOp>(value, valueOf(divisor)), divisor)};
  }

private:
  static std::optional<Division> byTerms(const Index &index, Size divisor) {
    auto [quotient, reach] = index.offset.dividedBy(divisor);
    Division division = {{quotient}, {reach}};
    bool isNegative = reach.lowest() < 0;
    for (const Index::Variable &term : index.variables) {
      Index unit = Index::variable(term.value, term.bound);
      if (term.stride.isMultipleOf(divisor)) {
        division.quotient = division.quotient + unit * (term.stride / divisor);
        continue;
      }
      division.remainder = division.remainder + unit * term.stride;
      reach += term.stride * (term.bound - 1);
      isNegative |= term.stride.lowest() < 0;
    }
    return !isNegative && reach.isSurelyBelow(divisor) ? std::optional(division) : std::nullopt;
  }

  Value valueOf(Size size) {
    Value sum = integer(0);
    for (const Size::Term &term : size.terms()) {
      Value product = integer(term.coefficient);
      for (const Atom *atom : term.atoms) {
        Value &known = atoms[atom];
        known = known ? known : variable({atom->lowest, atom->highest});
        product = make<arith::MulIOp>(known, product);
      }
      sum = make<arith::AddIOp>(product, sum);
    }
    return sum;
  }

  /// An op that nothing can infer or fold.
  Operation *opaque(Value tensor, ValueRange operands) {
    return UnrealizedConversionCastOp::create(builder, getElementTypeOrSelf(tensor), operands);
  }

  Value compute(Value tensor, ArrayRef<Index> position) {
    if (auto bounds = assumed.find(tensor); bounds != assumed.end())
      return variable(bounds->second);
    if (++elements > maxElements || maxElementsOf(tensor) == 0)
      return opaque(tensor, {})->getResult(0);
    if (auto literal = tensor.getDefiningOp<graph::ConstantOp>()) {
      if (literal.getValue().isSplat())
        return arith::ConstantOp::create(builder, literal.getValue().getSplatValue<TypedAttr>());
      Operation *lookup = opaque(tensor, valueOf(graph::linearize(position, shapeOf(tensor))));
      owner.tables[lookup] = literal.getValue();
      return lookup->getResult(0);
    }
    if (auto view = tensor.getDefiningOp<graph::ViewLike>())
      return element(view->getOperand(0), view.getSourcePosition(*this, position), {});
    if (auto pointwise = tensor.getDefiningOp<graph::Pointwise>())
      return pointwise.buildElement(*this, position);
    return opaque(tensor, {})->getResult(0);
  }

  ElementRanges &owner;
  const Assumptions &assumed;
  DenseMap<Value, SmallVector<std::pair<graph::Position, Value>, 0>> built;
  DenseMap<const Atom *, Value> atoms;
  int64_t elements = 0;
};

ElementRanges::ElementRanges(Value tensor, ArrayRef<Size> shape, const Assumptions &assumed) {
  Builder builder(tensor.getLoc(), *this, assumed);
  graph::Position position;
  for (Size size : shape)
    position.push_back(Index::variable(builder.variable({0, size.highest() - 1}), size));
  element = builder.element(tensor, graph::unbroadcast(position, shapeOf(tensor)), {});
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(formula)))
    if (op.use_empty() && &op != element.getDefiningOp())
      op.erase();
}

ConstantIntRanges ElementRanges::lookUp(DenseElementsAttr table, const ConstantIntRanges &address) {
  // An address is outside the table only where the element is not used.
  int64_t first = std::clamp<int64_t>(address.smin().getSExtValue(), 0, table.size() - 1);
  int64_t last = std::clamp<int64_t>(address.smax().getSExtValue(), first, table.size() - 1);
  auto scalars = table.getValues<Attribute>();
  ConstantIntRanges range = exactly(scalars[first]);
  for (int64_t next = first + 1; next <= last; ++next)
    range = range.rangeUnion(exactly(scalars[next]));
  work += last - first;
  return range;
}

ConstantIntRanges ElementRanges::evaluate(Operation *op) {
  SmallVector<IntegerValueRange, 3> operands;
  for (Value operand : op->getOperands())
    operands.push_back(ranges.at(operand));
  if (DenseElementsAttr table = tables.lookup(op))
    return lookUp(table, operands.front().getValue());

  ConstantIntRanges result = anything(op->getResult(0).getType());
  if (isa<UnrealizedConversionCastOp>(op))
    return result;
  // MLIR infers nothing for this one.
  if (const ConstantIntRanges *x = isa<mlir::math::AbsIOp>(op) ? &operands[0].getValue() : nullptr;
      x && !x->smin().isMinSignedValue()) {
    APInt zero = APInt::getZero(x->smin().getBitWidth());
    return ConstantIntRanges::fromSigned(
        llvm::APIntOps::smax(zero, llvm::APIntOps::smax(x->smin(), -x->smax())),
        llvm::APIntOps::smax(x->smin().abs(), x->smax().abs()));
  }
  auto inference = dyn_cast<InferIntRangeInterface>(op);
  bool onIntegers = !isFloat(op->getResult(0)) && llvm::none_of(op->getOperands(), isFloat);
  if (inference && (onIntegers || isa<arith::SelectOp>(op))) {
    inference.inferResultRangesFromOptional(operands, [&](Value, const IntegerValueRange &range) {
      if (!range.isUninitialized())
        result = range.getValue();
    });
    return result;
  }

  SmallVector<Attribute, 3> constants;
  for (auto [type, range] : llvm::zip_equal(op->getOperandTypes(), operands)) {
    std::optional<APInt> bits = range.getValue().getConstantValue();
    if (!bits)
      return result;
    constants.push_back(attributeOf(type, *bits));
  }
  SmallVector<OpFoldResult, 1> folded;
  if (failed(op->fold(constants, folded)) || folded.empty())
    return result;
  if (auto same = dyn_cast<Value>(folded.front()))
    return ranges.at(same).getValue();
  auto scalar = cast<Attribute>(folded.front());
  return isa<IntegerAttr, FloatAttr>(scalar) ? exactly(scalar) : result;
}

ConstantIntRanges ElementRanges::over(Box box) {
  auto bits = [](int64_t number) { return APInt(64, number, /*isSigned=*/true); };
  for (auto [argument, values] : llvm::zip_equal(formula.getArguments(), box))
    ranges[argument] = ConstantIntRanges::fromSigned(bits(values.lowest), bits(values.highest));
  for (Operation &op : formula) {
    if (op.getNumOperands() == 0 && ranges.contains(op.getResult(0)))
      continue;
    ConstantIntRanges range = evaluate(&op);
    ranges[op.getResult(0)] = range;
    ++work;
  }
  return ranges.at(element).getValue();
}

std::optional<APInt> ElementRanges::at(ArrayRef<int64_t> position) {
  SmallVector<Bounds> box = whole;
  for (auto [index, interval] : llvm::zip_first(position, box))
    interval = {index, index};
  return over(box).getConstantValue();
}

bool ElementRanges::everywhere(function_ref<bool(Box, const ConstantIntRanges &)> accepts,
                               int64_t maxWork) {
  SmallVector<SmallVector<Bounds>> pending = {whole};
  for (work = 0; !pending.empty(); ++work) {
    SmallVector<Bounds> box = pending.pop_back_val();
    if (accepts(box, over(box)))
      continue;
    unsigned widest = 0;
    uint64_t width = 0;
    for (auto [argument, values] : llvm::zip_equal(formula.getArguments(), box)) {
      uint64_t own = static_cast<uint64_t>(values.highest) - static_cast<uint64_t>(values.lowest);
      if (own > width && (!argument.use_empty() || argument == element)) {
        widest = argument.getArgNumber();
        width = own;
      }
    }
    if (width == 0 || work > maxWork)
      return false;
    int64_t middle = box[widest].lowest + static_cast<int64_t>(width / 2);
    pending.emplace_back(box)[widest].lowest = middle + 1;
    pending.emplace_back(box)[widest].highest = middle;
  }
  return true;
}

} // namespace berth::simplify
