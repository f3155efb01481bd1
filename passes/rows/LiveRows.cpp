// One walk from the results. Each op turns the demand on its result into one on each operand, and
// a value's demand is the union over its uses.

#include "passes/rows/LiveRows.h"

#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Masks.h"
#include "dialects/graph/Window.h"
#include "passes/Rewriting.h"
#include "passes/optimizer/Linearity.h"
#include "passes/simplify/Selection.h"

using namespace mlir;

namespace berth::rows {

using graph::Expr;

namespace {

void append(Digits &digits, Digit next) {
  if (!digits.empty() && digits.back().stride == next.count * next.stride)
    digits.back() = {digits.back().count * next.count, next.stride};
  else if (next.count != 1)
    digits.push_back(next);
}

/// The same rows in an operand. There is no answer if it lacks a digit, or the op mixes one.
std::optional<Digits> digitsIn(OpOperand &operand, const Digits &ofResult) {
  Operation *op = operand.getOwner();
  auto described = dyn_cast<graph::HasAxes>(op);
  if (!described || isa<graph::ReshapeOp>(op))
    return described ? std::optional(ofResult) : std::nullopt;
  graph::AxisSignature signature = described.getAxisSignature();
  unsigned number = operand.getOperandNumber();
  ArrayRef<Size> shape = shapeOf(op->getResult(0));
  Shape strides = stridesOf(shape);

  Digits found;
  for (auto [count, stride] : ofResult)
    for (int64_t axis = 0; axis < std::ssize(shape) && count != 1; ++axis) {
      // The digit's outermost part that is left, if this axis holds it.
      Size top = count * stride;
      if (shape[axis] == 1 || top == strides[axis] || !top.isMultipleOf(strides[axis]))
        continue;
      Size bottom = stride.isMultipleOf(strides[axis]) ? stride : strides[axis];
      const auto &factors = signature.result(0)[axis];
      int64_t own =
          llvm::find(signature.operand(number), factors) - signature.operand(number).begin();
      if (!bottom.isMultipleOf(stride) || !(shape[axis] * strides[axis]).isMultipleOf(top) ||
          factors.empty() || own == rankOf(operand.get()) ||
          shapeOf(operand.get())[own] != shape[axis] || signature.undivided({number, own}) != 1)
        return std::nullopt;
      append(found,
             {top / bottom, bottom / strides[axis] * stridesOf(shapeOf(operand.get()))[own]});
      count = bottom / stride;
    }
  auto rows = [](const Digits &digits) {
    return llvm::product_of(llvm::map_to_vector(digits, std::mem_fn(&Digit::count)));
  };
  return rows(found) == rows(ofResult) ? std::optional(found) : std::nullopt;
}

/// Whether zeros in an operand leave the result and the derivatives finite.
bool toleratesZeros(Operation *op) {
  return optimizer::linearityOf(op) != optimizer::Linearity::None && !isa<graph::DivOp>(op);
}

Value withoutBroadcasts(Value value) {
  while (auto broadcast = value.getDefiningOp<graph::BroadcastOp>())
    value = broadcast.getInput();
  return value;
}

/// An input, or integers or booleans. Any other factor, such as a cosine, is seldom zero.
bool looksLikeMask(Value factor) {
  auto cast = viewed(factor).getDefiningOp<graph::CastOp>();
  return isa<BlockArgument>(viewed(factor)) || (cast && !isFloat(cast.getInput()));
}

/// [batch, 1, positions, 1] of a tensor that attention takes or gives.
Shape positionsOf(Value tensor) { return {shapeOf(tensor)[0], 1, shapeOf(tensor)[2], 1}; }

} // namespace

Digits digitsOf(ArrayRef<Size> narrow, ArrayRef<Size> shape) {
  Digits digits;
  Shape strides = stridesOf(shape);
  for (auto [count, stride] : llvm::zip_equal(narrow, ArrayRef(strides).take_back(narrow.size())))
    append(digits, {count, stride});
  return digits;
}

LiveRows::LiveRows(func::FuncOp entry) {
  findGiven(entry);
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(entry.front()))))
    visit(op);
}

void LiveRows::findGiven(func::FuncOp entry) {
  for (BlockArgument input : entry.getArguments())
    if (!entry.getArgAttr(input.getArgNumber(), graph::wrtAttribute))
      given.insert(input);
  fromInputs = given;
  SmallVector<const Atom *> sizes = bounded::atomsIn(entry.getArgumentTypes());
  auto isComputed = [&](const Atom *atom) {
    return atom->kind == Atom::Kind::Symbol && !llvm::is_contained(sizes, atom);
  };
  for (Operation &op : entry.front()) {
    auto isIn = [](const DenseSet<Value> &values) {
      return [&values](Value x) { return values.contains(x); };
    };
    if (!isPure(&op) || isa<graph::ReadOp>(op) || op.hasTrait<graph::Contraction>() ||
        !llvm::all_of(op.getOperands(), isIn(given)) ||
        llvm::any_of(bounded::atomsIn(&op), isComputed))
      continue;
    given.insert_range(op.getResults());
    if (llvm::any_of(op.getOperands(), isIn(fromInputs)))
      fromInputs.insert_range(op.getResults());
  }
}

const Live *LiveRows::of(Operation *op) const {
  auto found = partial.find(op);
  return found == partial.end() ? nullptr : &found->second;
}

bool LiveRows::worksOnRows(Operation *op) const {
  const Live *live = of(op);
  if (!live || live->digits.size() != 1 || isa<graph::AttentionOp>(op) || graph::isConvolution(op))
    return false;
  simplify::Selection rows = {.rows = live->digits[0].count, .width = live->digits[0].stride};
  return rows.through(op, op->getNumOperands()).has_value();
}

Expr LiveRows::build(const std::vector<unsigned> &numbered, graph::ExprBuilder &b) const {
  Expr any;
  for (unsigned number : numbered) {
    Expr own = masks[number].build(b);
    own = own.reshape(elementsOf(own));
    any = any.isNull() ? own : any | own;
  }
  return any;
}

unsigned LiveRows::numberOf(std::vector<int64_t> key, Mask mask) {
  auto [known, isNew] = numbers.try_emplace(std::move(key), masks.size());
  if (isNew)
    masks.push_back(std::move(mask));
  return known->second;
}

void LiveRows::visit(Operation *op) {
  Demand wanted;
  if (op->getNumResults() == 1 && !given.contains(op->getResult(0)) &&
      elementsOf(op->getResult(0)) != 0)
    wanted = demands.lookup(op->getResult(0));
  // Rows that are always dead are for push-slices.
  if (wanted && llvm::all_of(wanted->masks, [&](unsigned mask) { return masks[mask].isConstant; }))
    wanted.reset();
  // The loss of an ignored row is zero, which is what a skipped row gets.
  if (auto loss = dyn_cast<graph::CrossEntropyOp>(op); loss && loss.getIgnored() && !wanted)
    wanted = where(loss, shapeOf(loss), loss.getLabels(), static_cast<double>(*loss.getIgnored()),
                   false);
  if (wanted)
    partial[op] = *wanted;
  if (!worksOnRows(op) && !toleratesZeros(op) && !isa<graph::AttentionOp>(op)) {
    partial.erase(op);
    wanted.reset();
  }

  for (OpOperand &operand : op->getOpOperands()) {
    Demand own = ownDemand(operand, wanted);
    auto [known, isFirst] = demands.try_emplace(operand.get(), own);
    Demand &all = known->second;
    if (!own || !all || own->digits != all->digits) {
      all.reset();
    } else if (!isFirst) {
      std::vector<unsigned> both;
      std::ranges::set_union(all->masks, own->masks, std::back_inserter(both));
      all->masks = both;
    }
  }
}

LiveRows::Demand LiveRows::ownDemand(OpOperand &operand, const Demand &wanted) {
  Operation *op = operand.getOwner();
  Value tensor = operand.get();
  unsigned number = operand.getOperandNumber();
  if (auto attention = dyn_cast<graph::AttentionOp>(op)) {
    if (number == 1 || number == 2)
      return ofKeys(attention, tensor);
    bool isByPosition = number == 0 && wanted &&
                        wanted->digits == digitsOf(positionsOf(attention), shapeOf(attention));
    return isByPosition ? Demand({digitsOf(positionsOf(tensor), shapeOf(tensor)), wanted->masks})
                        : std::nullopt;
  }
  if (std::optional<Digits> digits = wanted ? digitsIn(operand, wanted->digits) : std::nullopt)
    return Live{*digits, wanted->masks};
  if (auto slice = dyn_cast<graph::SliceOp>(op))
    return throughSlice(slice, wanted);
  if (wanted || op->getNumResults() != 1 || tensor.getType() != op->getResult(0).getType())
    return std::nullopt;

  auto hiddenBy = [&](Value numbers, bool equals) {
    return where(tensor, shapeOf(withoutBroadcasts(numbers)), numbers, 0, equals);
  };
  if (auto select = dyn_cast<graph::SelectOp>(op); select && number > 0)
    return hiddenBy(select.getCondition(), number == 2);
  if (isa<graph::MulOp>(op) && looksLikeMask(op->getOperand(1 - number)))
    return hiddenBy(op->getOperand(1 - number), false);
  return std::nullopt;
}

LiveRows::Demand LiveRows::where(Value tensor, ArrayRef<Size> shape, Value numbers, double number,
                                 bool equals) {
  numbers = withoutBroadcasts(numbers);
  Digits digits = digitsOf(shape, shapeOf(tensor));
  if (digits.empty() || !fromInputs.contains(numbers) ||
      elementsOf(numbers) != llvm::product_of(shape))
    return std::nullopt;
  numbers = reshaped(numbers);
  auto build = [=](graph::ExprBuilder &b) {
    return equals ? b.of(numbers) == number : b.of(numbers) != number;
  };
  return Live{digits,
              {numberOf({reinterpret_cast<intptr_t>(numbers.getImpl()),
                         static_cast<int64_t>(number), equals},
                        {build})}};
}

LiveRows::Demand LiveRows::ofKeys(graph::AttentionOp attention, Value keys) {
  Value whole = attention.getMask();
  if (!whole || !fromInputs.contains(whole))
    return std::nullopt;
  Value &mask = keyMasks[whole];
  if (!mask) {
    graph::ExprBuilder b(attention);
    b.setInsertionPointAfterValue(whole);
    mask = graph::splitMask(whole, b).mask;
    fromInputs.insert(mask ? withoutBroadcasts(mask) : whole);
  }
  Shape expected = {shapeOf(keys)[0], 1, 1, shapeOf(keys)[2]};
  if (!mask || isFloat(mask) || broadcastShapes(shapeOf(mask), expected) != expected)
    return std::nullopt;
  return where(keys, positionsOf(keys), mask, 0, false);
}

/// The rows that it takes keep their masks, and the others are dead.
LiveRows::Demand LiveRows::throughSlice(graph::SliceOp slice, const Demand &wanted) {
  int64_t axis = slice.getAxis();
  ArrayRef<Size> shape = slice.getType().getShape();
  Size width = stridesOf(shape)[axis];
  Size taken = shape[axis];
  Size rows = wanted ? wanted->digits.front().count : llvm::product_of(shape.take_front(axis + 1));
  if (slice.getStep() != 1 || rows == 0 || !rows.isMultipleOf(taken) ||
      (wanted && wanted->digits != Digits{{rows, width}}))
    return std::nullopt;

  Size whole = shapeOf(slice.getInput())[axis];
  Size start = slice.getStart();
  std::vector<unsigned> inner = wanted ? wanted->masks : std::vector<unsigned>();
  std::vector<int64_t> key = {0, rows.key(), whole.key(), start.key(), taken.key()};
  llvm::append_range(key, inner);
  auto padded = [=, this](graph::ExprBuilder &b) {
    Expr mask = inner.empty() ? b.filled(TensorType::get(rows, b.getI1Type()), 1) : build(inner, b);
    return mask.make<graph::PadOp>(Value(mask.reshape({rows / taken, taken})), 1, start,
                                   whole - start - taken);
  };
  return Live{{{rows / taken * whole, width}}, {numberOf(key, {padded, inner.empty()})}};
}

} // namespace berth::rows
