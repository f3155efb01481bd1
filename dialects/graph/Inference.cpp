// Infers result types, which is also how most ops are verified. The parser infers before anything
// has checked the operands, so nothing here may assume that they are sound.

#include "dialects/graph/Inference.h"

#include "runtime/abi/AttentionTags.h"

#include "dialects/graph/GraphOps.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;

namespace berth::graph {

using MaybeLoc = std::optional<Location>;
using Types = SmallVectorImpl<Type>;

/// Whether their product can be multiplied out, quickly and within 64 bits.
static bool hasFewTerms(ArrayRef<Size> shape) {
  double terms = 1;
  double magnitude = 1;
  for (Size size : shape) {
    terms *= static_cast<double>(std::max<size_t>(size.terms().size(), 1));
    magnitude *= std::max(size.magnitude(), 1.0);
  }
  return terms <= 256 && magnitude <= 0x1p56;
}

LogicalResult verifyTensorType(MaybeLoc loc, Type type) {
  auto builtin = dyn_cast<RankedTensorType>(type);
  if (!TensorType::isSound(type) || (builtin && builtin.getEncoding()))
    return emitOptionalError(loc, "expected a tensor with a static shape, not ", type,
                             TensorType::classof(type) && !TensorType::isSound(type)
                                 ? "; give a size that varies a name and a bound, as in "
                                   "!bounded.tensor<batch[8] x 4 x f32>"
                                 : "");
  auto tensor = cast<TensorType>(type);

  int64_t elements = 1;
  for (int64_t size : tensor.getBounds()) {
    elements = llvm::checkedMul(elements, std::max<int64_t>(size, 1)).value_or(maxElements + 1);
    if (elements > maxElements)
      return emitOptionalError(loc, type, " is too large: a tensor may have 2^40 elements");
  }
  if (tensor.varies() && !hasFewTerms(tensor.getShape()))
    return emitOptionalError(loc, "the sizes of ", type, " have too many terms together");
  return success();
}

static bool areTensors(MaybeLoc loc, ValueRange operands) {
  return llvm::all_of(operands.getTypes(),
                      [&](Type type) { return succeeded(verifyTensorType(loc, type)); });
}

static bool haveOneElementType(MaybeLoc loc, ValueRange operands) {
  for (Value operand : operands)
    if (getElementTypeOrSelf(operand) != getElementTypeOrSelf(operands.front()))
      return succeeded(emitOptionalError(loc, "element types differ: ", operands.front().getType(),
                                         " and ", operand.getType(), "; convert with graph.cast"));
  return true;
}

/// Whether `input` is a tensor, and `axes` are some of its axes in ascending order.
static bool hasAxes(MaybeLoc loc, Value input, ArrayRef<int64_t> axes) {
  if (!areTensors(loc, input))
    return false;
  for (auto [i, axis] : llvm::enumerate(axes)) {
    if (axis < 0 && axis >= -rankOf(input))
      return succeeded(emitOptionalError(loc, input.getType(), " has no axis ", axis,
                                         "; axes count from 0, so write ", rankOf(input) + axis));
    if (axis < 0 || axis >= rankOf(input))
      return succeeded(emitOptionalError(loc, input.getType(), " has no axis ", axis));
    if (i > 0 && axis <= axes[i - 1])
      return succeeded(
          emitOptionalError(loc, "axes must ascend, but ", axis, " follows ", axes[i - 1]));
  }
  return true;
}

static Shape withSize(Value tensor, int64_t axis, Size size) {
  Shape shape(shapeOf(tensor));
  shape[axis] = size;
  return shape;
}

/// The one result: `shape`, with the element type of `like`.
static LogicalResult yield(MaybeLoc loc, Types &types, Value like, ArrayRef<Size> shape) {
  types.push_back(typeOf(like).clone(shape));
  return verifyTensorType(loc, types.back());
}

/// For an op that keeps its operand's type.
static LogicalResult inferAlong(MaybeLoc loc, Value input, ArrayRef<int64_t> axes, Types &types) {
  types.push_back(input.getType());
  return success(hasAxes(loc, input, axes));
}

LogicalResult inferBroadcast(MaybeLoc loc, ValueRange operands, unsigned firstAlike, Type element,
                             Types &types) {
  if (!areTensors(loc, operands) || !haveOneElementType(loc, operands.drop_front(firstAlike)))
    return failure();
  Shape shape;
  for (Value operand : operands) {
    std::optional<Shape> wider = broadcastShapes(shape, shapeOf(operand));
    if (!wider)
      return emitOptionalError(loc, "shapes do not broadcast: ", operands.getTypes());
    shape = *wider;
  }
  types.push_back(
      TensorType::get(shape, element ? element : getElementTypeOrSelf(operands.back())));
  return verifyTensorType(loc, types.back());
}

LogicalResult inferReduction(MaybeLoc loc, Value input, ArrayRef<int64_t> axes, bool keep,
                             Type element, Types &types) {
  if (!hasAxes(loc, input, axes))
    return failure();
  Shape shape;
  for (auto [axis, size] : llvm::enumerate(shapeOf(input)))
    if (!llvm::is_contained(axes, static_cast<int64_t>(axis)))
      shape.push_back(size);
    else if (keep)
      shape.push_back(1);
  types.push_back(TensorType::get(shape, element ? element : getElementTypeOrSelf(input)));
  return success();
}

#define INFER(Op)                                                                                  \
  LogicalResult Op::inferReturnTypes([[maybe_unused]] MLIRContext *context, MaybeLoc loc,          \
                                     Adaptor op, Types &types)

INFER(CompareOp) {
  return inferBroadcast(loc, op.getOperands(), 0, IntegerType::get(context, 1), types);
}
INFER(SelectOp) { return inferBroadcast(loc, op.getOperands(), 1, {}, types); }
INFER(ReverseOp) { return inferAlong(loc, op.getInput(), op.getAxis(), types); }
INFER(CumsumOp) { return inferAlong(loc, op.getInput(), op.getAxis(), types); }
INFER(SoftmaxOp) { return inferAlong(loc, op.getInput(), op.getAxis(), types); }
INFER(LogSoftmaxOp) { return inferAlong(loc, op.getInput(), op.getAxis(), types); }
INFER(NormalizeOp) { return inferAlong(loc, op.getInput(), op.getAxes(), types); }
INFER(RmsNormalizeOp) { return inferAlong(loc, op.getInput(), op.getAxes(), types); }

INFER(TransposeOp) {
  Value input = op.getInput();
  if (!areTensors(loc, input))
    return failure();
  ArrayRef<int64_t> order = op.getOrder();
  if (!std::ranges::is_permutation(order, llvm::to_vector(llvm::seq(rankOf(input)))))
    return emitOptionalError(loc, "[", order, "] is not an order of the axes of ", input.getType());
  return yield(loc, types, input, applyPermutation(shapeOf(input), order));
}

INFER(SliceOp) {
  Value input = op.getInput();
  if (!hasAxes(loc, input, op.getAxis()))
    return failure();
  Size size = shapeOf(input)[op.getAxis()];
  if (op.getStart().lowest() < 0 || op.getStop().highest() < 0 ||
      !op.getStart().isSurelyAtMost(op.getStop()) || !op.getStop().isSurelyAtMost(size))
    return emitOptionalError(loc, "cannot slice from ", op.getStart(), " to ", op.getStop(),
                             " along axis ", op.getAxis(), ", of size ", size,
                             size.isConstant() ? "" : ", in every call");
  if (op.getStep() < 1 || op.getStep() > maxElements)
    return emitOptionalError(loc, "the step must be from 1 to 2^40, not ", op.getStep());
  Size count = (op.getStop() - op.getStart()).ceilDiv(op.getStep());
  return yield(loc, types, input, withSize(input, op.getAxis(), count));
}

INFER(PadOp) {
  Value input = op.getInput();
  if (!hasAxes(loc, input, op.getAxis()))
    return failure();
  for (Size amount : {op.getBefore(), op.getAfter(), Size(op.getBetween())})
    if (amount.lowest() < 0 || amount.highest() > maxElements)
      return emitOptionalError(loc, "padding must be from 0 to 2^40, not ", amount);
  Size size = shapeOf(input)[op.getAxis()];
  Size gaps = size == 0 ? 0 : size - 1;
  bool isTooLarge = gaps.magnitude() * static_cast<double>(op.getBetween()) > maxElements;
  size =
      isTooLarge ? maxElements + 1 : gaps * op.getBetween() + size + op.getBefore() + op.getAfter();
  if (size.lowest() < 0)
    return emitOptionalError(loc, "cannot pad between the positions of an axis that may be empty");
  return yield(loc, types, input, withSize(input, op.getAxis(), size));
}

INFER(ConcatOp) {
  ValueRange inputs = op.getInputs();
  int64_t axis = op.getAxis();
  if (inputs.empty())
    return emitOptionalError(loc, "nothing to concatenate");
  Size size = 0;
  for (Value input : inputs) {
    if (!hasAxes(loc, input, axis))
      return failure();
    if (withSize(input, axis, 0) != withSize(inputs.front(), axis, 0))
      return emitOptionalError(loc, "cannot join ", inputs.front().getType(), " and ",
                               input.getType(), " along axis ", axis, ": other axes differ");
    size += shapeOf(input)[axis];
  }
  if (!haveOneElementType(loc, inputs))
    return failure();
  return yield(loc, types, inputs.front(), withSize(inputs.front(), axis, size));
}

INFER(GatherOp) {
  Value input = op.getInput();
  Value indices = op.getIndices();
  if (!hasAxes(loc, input, op.getAxis()) || !areTensors(loc, indices))
    return failure();
  std::optional<Shape> shape = broadcastShapes(withSize(input, op.getAxis(), 1), shapeOf(indices));
  if (rankOf(indices) != rankOf(input) || !shape)
    return emitOptionalError(loc, "indices ", indices.getType(), " must have the rank of ",
                             input.getType(), ", and broadcast with it on all axes but ",
                             op.getAxis());
  return yield(loc, types, input, *shape);
}

INFER(ScatterAddOp) {
  Value base = op.getBase();
  Value indices = op.getIndices();
  Value updates = op.getUpdates();
  int64_t axis = op.getAxis();
  if (!hasAxes(loc, base, axis) || !hasAxes(loc, updates, axis) || !areTensors(loc, indices) ||
      (accumulatorOf(updates) != getElementTypeOrSelf(base) &&
       !haveOneElementType(loc, {base, updates})))
    return failure();
  if (withSize(base, axis, 0) != withSize(updates, axis, 0))
    return emitOptionalError(loc, "updates ", updates.getType(), " and base ", base.getType(),
                             " may differ only on axis ", axis);
  if (rankOf(indices) != rankOf(updates) ||
      broadcastShapes(shapeOf(indices), shapeOf(updates)) != Shape(shapeOf(updates)))
    return emitOptionalError(loc, "indices ", indices.getType(), " must have the rank of updates ",
                             updates.getType(), ", and broadcast to them");
  return yield(loc, types, base, shapeOf(base));
}

static LogicalResult inferProduct(MaybeLoc loc, Value lhs, Value rhs, Types &types,
                                  bool mayRound = false) {
  if (!areTensors(loc, {lhs, rhs}))
    return failure();
  bool rounds = mayRound && isHalf(lhs) && getElementTypeOrSelf(rhs).isF32();
  if (!rounds && !haveOneElementType(loc, {lhs, rhs}))
    return failure();
  auto cannot = [&](auto... why) {
    return emitOptionalError(loc, "cannot multiply ", lhs.getType(), " by ", rhs.getType(), ": ",
                             why...);
  };
  if (rankOf(lhs) < 2 || rankOf(rhs) < 2)
    return cannot("both need rank 2 or more");
  ArrayRef<Size> left = shapeOf(lhs).take_back(2);
  ArrayRef<Size> right = shapeOf(rhs).take_back(2);
  if (left[1] != right[0])
    return cannot(left[1], " columns against ", right[0], " rows");
  std::optional<Shape> shape =
      broadcastShapes(shapeOf(lhs).drop_back(2), shapeOf(rhs).drop_back(2));
  if (!shape)
    return cannot("the batch axes do not broadcast");
  shape->append({left[0], right[1]});
  return yield(loc, types, lhs, *shape);
}

INFER(MatmulOp) { return inferProduct(loc, op.getLhs(), op.getRhs(), types); }

INFER(GemmOp) {
  if (failed(inferProduct(loc, op.getLhs(), op.getRhs(), types, /*mayRound=*/true)))
    return failure();
  Value addend = op.getAddend();
  if (!addend)
    return success();
  if (isHalf(addend) && getElementTypeOrSelf(addend) != getElementTypeOrSelf(op.getLhs()))
    return emitOptionalError(loc, "the addend ", addend.getType(), " is narrower than the factors");
  types.back() = cast<TensorType>(types.back()).clone(getElementTypeOrSelf(addend));
  return success();
}

INFER(EmbeddingOp) {
  Value table = op.getTable();
  if (!areTensors(loc, op.getOperands()))
    return failure();
  if (rankOf(table) != 2)
    return emitOptionalError(loc, "the table must have rank 2, not ", table.getType());
  if (int64_t row = op.getPadding().value_or(0);
      op.getPadding() && (row < 0 || row >= shapeOf(table).front().lowest()))
    return emitOptionalError(loc, "padding row ", row, " is not in ", table.getType());
  Shape shape(shapeOf(op.getIndices()));
  shape.push_back(shapeOf(table).back());
  return yield(loc, types, table, shape);
}

INFER(CrossEntropyOp) {
  Value logits = op.getLogits();
  Value labels = op.getLabels();
  if (!areTensors(loc, op.getOperands()))
    return failure();
  if (rankOf(logits) == 0 || shapeOf(logits).drop_back() != shapeOf(labels))
    return emitOptionalError(loc, "labels ", labels.getType(), " must have the shape of logits ",
                             logits.getType(), " without their last axis");
  return yield(loc, types, logits, shapeOf(labels));
}

template <typename Adaptor>
static LogicalResult inferAttention(MaybeLoc loc, Adaptor op, Types &types) {
  if (!areTensors(loc, op.getOperands()) ||
      !haveOneElementType(loc, {op.getQuery(), op.getKey(), op.getValue()}))
    return failure();
  ArrayRef<Size> query = shapeOf(op.getQuery());
  ArrayRef<Size> key = shapeOf(op.getKey());
  ArrayRef<Size> value = shapeOf(op.getValue());
  auto cannot = [&](StringRef why) {
    return emitOptionalError(loc, "cannot attend with ", op.getOperands().getTypes(), ": ", why);
  };
  if (query.size() != 4 || key.size() != 4 || value.size() != 4)
    return cannot("query, key and value must be [batch, heads, positions, features]");
  if (query[0] != key[0] || query[3] != key[3])
    return cannot("query and key differ in batch or features");
  if (key.drop_back() != value.drop_back())
    return cannot("key and value differ in batch, heads or positions");
  if (key[1] == 0 || key[3] == 0 || !query[1].isMultipleOf(key[1]))
    return cannot("keys need features, and a number of heads that divides the query's");
  if (!key[3].isConstant() || !value[3].isConstant())
    return cannot("the count of features varies");
  Shape scores = withSize(op.getQuery(), 3, key[2]);
  if (op.getMask() && broadcastShapes(shapeOf(op.getMask()), scores) != scores)
    return cannot("the mask does not broadcast to [batch, heads, queries, keys]");
  if (auto window = op.getWindow();
      window && (window->size() != 2 || *llvm::min_element(*window) < 0))
    return cannot("a window is [before, after], and neither is negative");
  if (op.getDropout().has_value() != static_cast<bool>(op.getSeeds()))
    return cannot("dropout and seeds go together");
  if (op.getSeeds() && shapeOf(op.getSeeds()) != query.drop_back())
    return cannot("the seeds must be [batch, heads, queries]");
  if (double p = op.getDropout().value_or(APFloat(0.0)).convertToDouble(); !(p >= 0) || p > 1)
    return cannot("dropout needs a probability from 0 to 1");
  return yield(loc, types, op.getQuery(), withSize(op.getQuery(), 3, value[3]));
}

INFER(AttentionOp) { return inferAttention(loc, op, types); }

template <typename Adaptor>
static LogicalResult inferWithTags(MaybeLoc loc, Adaptor op, Types &types) {
  if (failed(inferAttention(loc, op, types)))
    return failure();
  auto fits = [&](Value tags, Value positions) {
    if (!tags || rankOf(tags) != 4)
      return false;
    Shape whole = withSize(op.getQuery(), 2, shapeOf(positions)[2]);
    whole.back() =
        std::min<int64_t>(boundsOf(op.getQueryTags()).back(), runtime::TagRelations::maxTags);
    return shapeOf(tags).back() == whole.back() && broadcastShapes(shapeOf(tags), whole) == whole;
  };
  if ((op.getQueryTags() || op.getKeyTags()) &&
      !(fits(op.getQueryTags(), op.getQuery()) && fits(op.getKeyTags(), op.getKey())))
    return emitOptionalError(loc, "queries and keys need as many tags, and only a few");
  return success();
}

INFER(AttentionForwardOp) {
  if (failed(inferWithTags(loc, op, types)))
    return failure();
  types.push_back(TensorType::get(shapeOf(op.getQuery()).drop_back(), Float32Type::get(context)));
  return success();
}

INFER(AttentionBackwardOp) {
  if (failed(inferWithTags(loc, op, types)))
    return failure();
  // Many blocks of queries add to the last two.
  auto summed = [](Value x) { return typeOf(x).clone(accumulatorOf(x)); };
  types.assign({op.getQuery().getType(), summed(op.getKey()), summed(op.getValue())});
  return success();
}

#undef INFER

} // namespace berth::graph
