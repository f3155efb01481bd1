// One walk from the results. Each op turns the demand on its result into one on each operand, and
// a value's demand is the union over its uses.

#include "passes/rows/LiveRows.h"

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Masks.h"
#include "dialects/graph/Window.h"
#include "passes/Rewriting.h"
#include "passes/optimizer/Linearity.h"

using namespace mlir;

namespace berth::rows {

using simplify::Selection;

static Value withoutBroadcasts(Value value) {
  while (auto broadcast = value.getDefiningOp<graph::BroadcastOp>())
    value = broadcast.getInput();
  return value;
}

/// An input, or integers or booleans. Any other factor, such as a cosine, is seldom zero.
static bool looksLikeMask(Value factor) {
  auto cast = viewed(factor).getDefiningOp<graph::CastOp>();
  return isa<BlockArgument>(viewed(factor)) || (cast && !isFloat(cast.getInput()));
}

/// The last axis, which a product makes whole. So only multiples of it are worth calling rows.
static Size featuresOf(Value made) { return rankOf(made) == 0 ? 1 : shapeOf(made).back(); }

bool toleratesZeros(Operation *op) {
  return isa<graph::AttentionOp>(op) ||
         (optimizer::linearityOf(op) != optimizer::Linearity::None && !isa<graph::DivOp>(op));
}

Shape positionsOf(Value tensor) { return {shapeOf(tensor)[0], 1, shapeOf(tensor)[2], 1}; }

static Digits positionDigitsOf(Value tensor) {
  return digitsOf(positionsOf(tensor), shapeOf(tensor));
}

LiveRows::LiveRows(func::FuncOp entry) : masks(entry) {
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(llvm::reverse(entry.front()))))
    visit(op);
  widenTails(entry);
}

/// Work that leads to no product, such as a metric of the logits, stays on the rows that it is
/// given. Narrowing them would spread and gather a large tensor to save little.
void LiveRows::widenTails(func::FuncOp entry) {
  DenseSet<Operation *> leadToProducts;
  for (Operation &op : llvm::reverse(entry.front()))
    if (op.hasTrait<graph::Contraction>() ||
        llvm::any_of(op.getUsers(), [&](Operation *user) { return leadToProducts.contains(user); }))
      leadToProducts.insert(&op);
  for (Operation &op : entry.front())
    if (worksOnRows(&op) && !leadToProducts.contains(&op))
      if (const Live *given = rowsOfProducers(&op))
        partial[&op].masks = given->masks;
}

/// Null unless those that make only some rows agree.
const Live *LiveRows::rowsOfProducers(Operation *op) const {
  const Live *common = nullptr;
  for (OpOperand &operand : op->getOpOperands()) {
    const Live *made = of(operand.get().getDefiningOp());
    if (!made)
      continue;
    if (digitsIn(operand, of(op)->digits) != made->digits ||
        (common && common->masks != made->masks))
      return nullptr;
    common = made;
  }
  return common;
}

const Live *LiveRows::of(Operation *op) const {
  auto found = partial.find(op);
  return found == partial.end() ? nullptr : &found->second;
}

bool LiveRows::worksOnRows(Operation *op) const {
  const Live *live = of(op);
  if (!live || live->digits.size() != 1 || isa<graph::AttentionOp>(op) || graph::isConvolution(op))
    return false;
  Selection rows = {.rows = live->digits[0].count, .width = live->digits[0].stride};
  return rows.through(op, op->getNumOperands()).has_value();
}

void LiveRows::visit(Operation *op) {
  if (Demand wanted = wantedOf(op))
    partial[op] = *wanted;
  if (!worksOnRows(op) && !toleratesZeros(op))
    partial.erase(op);

  for (OpOperand &operand : op->getOpOperands()) {
    Demand own = demandOn(operand, of(op));
    Demand &all = demands.try_emplace(operand.get(), own).first->second;
    if (own && all && own->digits == all->digits)
      all->masks = unite(all->masks, own->masks);
    else
      all.reset();
  }
}

LiveRows::Demand LiveRows::wantedOf(Operation *op) {
  if (op->getNumResults() != 1 || masks.isGiven(op->getResult(0)) ||
      elementsOf(op->getResult(0)) == 0)
    return std::nullopt;
  // Rows that are always dead are for push-slices.
  if (Demand wanted = demands.lookup(op->getResult(0)); wanted && !masks.isConstant(wanted->masks))
    return wanted;
  // The loss of an ignored row is zero, which is what a skipped row gets.
  auto loss = dyn_cast<graph::CrossEntropyOp>(op);
  std::optional<int64_t> ignored = loss ? loss.getIgnored() : std::nullopt;
  return ignored ? where(loss, shapeOf(loss), loss.getLabels(), *ignored, false) : std::nullopt;
}

LiveRows::Demand LiveRows::demandOn(OpOperand &operand, const Live *wanted) {
  Operation *op = operand.getOwner();
  if (isa<graph::AttentionOp>(op))
    return throughAttention(operand, wanted);
  Demand taken;
  if (auto slice = dyn_cast<graph::SliceOp>(op))
    taken = throughSlice(slice, wanted);
  if (auto gather = dyn_cast<graph::GatherOp>(op); gather && operand.getOperandNumber() == 0)
    taken = throughGather(gather, wanted);
  if (!wanted)
    return taken ? taken : hiddenRows(operand);
  // Of `x[:, 0]`, the first token of each live sample says more than the whole of it.
  std::optional<Digits> same = digitsIn(operand, wanted->digits);
  return same && (!taken || taken->digits == *same) ? Live{*same, wanted->masks} : taken;
}

/// All but those that a selection drops, or a factor makes zero.
LiveRows::Demand LiveRows::hiddenRows(OpOperand &operand) {
  Operation *op = operand.getOwner();
  unsigned number = operand.getOperandNumber();
  if (op->getNumResults() != 1 || operand.get().getType() != op->getResult(0).getType())
    return std::nullopt;
  auto byZerosIn = [&](Value numbers, bool needsZeros) {
    return where(operand.get(), shapeOf(withoutBroadcasts(numbers)), numbers, 0, needsZeros);
  };
  if (auto select = dyn_cast<graph::SelectOp>(op); select && number > 0)
    return byZerosIn(select.getCondition(), number == 2);
  if (isa<graph::MulOp>(op) && looksLikeMask(op->getOperand(1 - number)))
    return byZerosIn(op->getOperand(1 - number), false);
  return std::nullopt;
}

/// The rows that it takes keep their masks, and the others are dead.
LiveRows::Demand LiveRows::throughSlice(graph::SliceOp slice, const Live *wanted) {
  int64_t axis = slice.getAxis();
  ArrayRef<Size> shape = slice.getType().getShape();
  Size width = stridesOf(shape)[axis];
  Size taken = shape[axis];
  Size whole = shapeOf(slice.getInput())[axis];
  if (slice.getStep() != 1 || elementsOf(slice) == 0 ||
      !width.isMultipleOf(featuresOf(viewed(slice.getInput()))))
    return std::nullopt;

  // The axis must be the innermost part of the last digit.
  Digits digits = wanted ? wanted->digits : Digits{{elementsOf(slice) / width, width}};
  if (taken == 1 && digits.back().stride != width)
    digits.push_back({1, width});
  if (digits.back().stride != width || !digits.back().count.isMultipleOf(taken))
    return std::nullopt;
  Size rows = countOf(digits);
  digits.back().count = digits.back().count / taken * whole;
  for (Digit &outer : llvm::drop_end(digits)) {
    if (!outer.stride.isMultipleOf(taken * width))
      return std::nullopt;
    outer.stride = outer.stride / taken * whole;
  }
  AnyOf inner = wanted ? wanted->masks : AnyOf();
  return Live{digits, {masks.padded(inner, rows, taken, slice.getStart(), whole)}};
}

/// The rows that a live index points into.
LiveRows::Demand LiveRows::throughGather(graph::GatherOp gather, const Live *wanted) {
  std::optional<Selection> taken = Selection::takenBy(gather);
  if (!taken || !masks.followsFromInputs(taken->indices))
    return std::nullopt;
  Size features = featuresOf(reshaped(gather.getInput()));
  Size run = features.isMultipleOf(taken->width) ? features / taken->width : 1;
  if (!taken->rows.isMultipleOf(run) || taken->rows == run)
    return std::nullopt;
  Size rows = taken->rows / run;
  bool isMasked = wanted && wanted->digits == Digits{{taken->count, taken->width}};
  if (!isMasked && taken->count.highest() >= rows.highest())
    return std::nullopt;
  return Live{{{rows, run * taken->width}},
              {masks.pointedAt(isMasked ? wanted->masks : AnyOf(), *taken, run)}};
}

LiveRows::Demand LiveRows::throughAttention(OpOperand &operand, const Live *wanted) {
  auto attention = cast<graph::AttentionOp>(operand.getOwner());
  Value tensor = operand.get();
  bool isByPosition = wanted && wanted->digits == positionDigitsOf(attention);
  if (operand.getOperandNumber() == 0 && isByPosition)
    return Live{positionDigitsOf(tensor), wanted->masks};
  if (operand.getOperandNumber() != 1 && operand.getOperandNumber() != 2)
    return std::nullopt;

  Demand seen = unmaskedKeys(attention, tensor);
  if (!isByPosition || positionsOf(tensor) != positionsOf(attention))
    return seen;
  if (!seen && attention.getCausal())
    seen = {positionDigitsOf(tensor), {masks.upToLast(wanted->masks, shapeOf(tensor)[0])}};
  // A few keys too many cost less than gathering the rows of keys apart from those of queries.
  if (seen)
    seen->masks = unite(seen->masks, wanted->masks);
  return seen;
}

LiveRows::Demand LiveRows::unmaskedKeys(graph::AttentionOp attention, Value keys) {
  Value whole = attention.getMask();
  if (!whole || !masks.followsFromInputs(whole))
    return std::nullopt;
  auto [known, isNew] = keyMasks.try_emplace(whole);
  Value &mask = known->second;
  if (isNew) {
    graph::ExprBuilder b(attention);
    b.setInsertionPointAfterValue(whole);
    mask = graph::splitMask(whole, b).mask;
    if (mask)
      masks.noteFollowsFromInputs(withoutBroadcasts(mask));
  }
  Shape expected = {shapeOf(keys)[0], 1, 1, shapeOf(keys)[2]};
  if (!mask || isFloat(mask) || broadcastShapes(shapeOf(mask), expected) != expected)
    return std::nullopt;
  return where(keys, positionsOf(keys), mask, 0, false);
}

LiveRows::Demand LiveRows::where(Value tensor, ArrayRef<Size> shape, Value numbers, int64_t number,
                                 bool equals) {
  numbers = withoutBroadcasts(numbers);
  Digits digits = digitsOf(shape, shapeOf(tensor));
  if (digits.empty() || !masks.followsFromInputs(numbers) ||
      elementsOf(numbers) != llvm::product_of(shape))
    return std::nullopt;
  return Live{digits, {masks.comparison(reshaped(numbers), number, equals)}};
}

} // namespace berth::rows
