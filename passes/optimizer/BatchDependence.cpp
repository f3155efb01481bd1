// One sweep in the entry's order. The batch is followed by axis signatures for as long as they
// tell; after that, only a reduction to one number is taken to be over it. Statistics for each
// channel, as in batch normalization, count as each call's own.

#include "passes/optimizer/BatchDependence.h"

#include "dialects/graph/Formulas.h"
#include "passes/Rewriting.h"
#include "passes/optimizer/Linearity.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <cmath>

using namespace mlir;

namespace berth::optimizer {
namespace {

using Kind = BatchDependence::Kind;

bool hasRows(const BatchDependence &x) { return x.kind == Kind::Rows || x.kind == Kind::Shares; }

BatchDependence other(Operation *cause) { return {.kind = Kind::Other, .cause = cause}; }

std::optional<int64_t> axisAt(Value tensor, Size stride) {
  for (auto [axis, own] : llvm::enumerate(stridesOf(shapeOf(tensor))))
    if (own != 0 && stride != 0 && stride.isMultipleOf(own) &&
        (stride / own).highest() < boundsOf(tensor)[axis])
      return axis;
  return std::nullopt;
}

/// Empty if the op is no reduction.
SmallVector<int64_t> reducedAxes(Operation *op) {
  return llvm::TypeSwitch<Operation *, SmallVector<int64_t>>(op)
      .Case<graph::Reduction, graph::MeanOp, graph::VarianceOp, graph::ArgmaxOp>(
          [](auto reduction) { return llvm::to_vector(reduction.getAxes()); })
      .Default([](Operation *) { return SmallVector<int64_t>(); });
}

Size termsOf(Operation *op) {
  if (isa<graph::MatmulOp>(op))
    return shapeOf(op->getOperand(0)).back();
  Size terms = 1;
  for (int64_t axis : reducedAxes(op))
    terms *= shapeOf(op->getOperand(0))[axis];
  return terms;
}

/// What `op` converts, scales or keeps from zero, as `clamp(min=1)` and `+ 1e-8` do. Or null.
Value guarded(Operation *op) {
  if (isa<graph::CastOp, graph::ReshapeOp, graph::BroadcastOp, graph::DetachOp>(op))
    return op->getOperand(0);
  double maximum = isa<graph::AddOp>(op) ? 1e-3 : isa<graph::MulOp>(op) ? INFINITY : 1;
  if (!isa<graph::AddOp, graph::MulOp, graph::MaximumOp, graph::SelectOp>(op))
    return {};
  ValueRange pair = op->getOperands().take_back(2);
  for (unsigned side = 0; side < 2; ++side)
    if (std::optional<double> constant = constantIn(pair[side]);
        constant && *constant > 0 && *constant <= maximum)
      return pair[1 - side];
  return {};
}

} // namespace

std::optional<double> constantIn(Value value) {
  while (isa_and_present<graph::ViewLike, graph::CastOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return graph::splatValue(value);
}

BatchDependences::BatchDependences(func::FuncOp entry, const autodiff::GradientFlow &flow,
                                   const autodiff::GradientSources &sources) {
  auto inputs = llvm::filter_to_vector(entry.getArguments(), [](Value x) { return rankOf(x) > 0; });
  batch =
      inputs.empty() || shapeOf(inputs.front()).front() == 0 ? 1 : shapeOf(inputs.front()).front();
  given = bounded::atomsIn(entry.getArgumentTypes());
  for (Value input : inputs) {
    bool isBatched = shapeOf(input).front() == batch;
    Size sample = isBatched ? elementsOf(input) / batch : 0;
    known[input] = {.kind = Kind::Rows, .stride = batch != 1 ? sample : 0};
    if (isBatched) {
      llvm::append_range(sampleSizes, shapeOf(input).drop_front());
      sampleSizes.push_back(sample);
    }
  }
  learned.insert_range(llvm::make_first_range(sources));
  for (Operation &op : entry.front()) {
    if (op.getNumResults() != 1 || flow.dependsOnCotangent(op.getResult(0)))
      continue;
    Value result = op.getResult(0);
    if (isa<graph::InterceptOp>(op) ||
        llvm::any_of(flow.next(result), [&](Value x) { return hasGradient(x); }))
      learned.insert(result);
    BatchDependence found = follow(&op);
    known[result] = std::move(found);
  }
}

std::optional<Count> BatchDependences::countIn(Value divisor) const {
  while (Value inner = divisor.getDefiningOp() ? guarded(divisor.getDefiningOp()) : Value())
    divisor = inner;
  BatchDependence x = of(divisor);
  bool isPlainMean = x.kind == Kind::Mean && x.counts.size() == 1 && !x.counts.front().value;
  if (elementsOf(divisor) != 1 || hasGradient(divisor) || (x.kind != Kind::Sum && !isPlainMean))
    return std::nullopt;
  return Count{divisor, isPlainMean ? x.counts.front().full : x.terms};
}

graph::Expr BatchDependences::valueOf(Count count, graph::ExprBuilder &b) const {
  graph::Expr one = b.filled(TensorType::get({}, b.getF64Type()), 1);
  if (!count.value)
    return one.number(count.full);
  graph::Expr value = b.of(count.value).reshape({}).cast(b.getF64Type());
  return of(count.value).kind == Kind::Mean ? value * one.number(count.full) : value;
}

std::optional<int64_t> BatchDependences::batchAxisOf(Value value) const {
  if (!hasRows(of(value)) || rankOf(value) == 0)
    return std::nullopt;
  if (std::optional<int64_t> axis = axisAt(value, of(value).stride))
    return axis;
  return shapeOf(value).front().isMultipleOf(batch) ? std::optional<int64_t>(0) : std::nullopt;
}

BatchDependence BatchDependences::follow(Operation *op) const {
  // Joining batches adds up their sizes, as it does any other count.
  if (auto size = dyn_cast<graph::SizeOp>(op)) {
    bool counts = size.getSize().isMultipleOf(batch);
    size.getSize().forEachAtom([&](const Atom &atom) {
      counts |= atom.kind == Atom::Kind::Symbol && !llvm::is_contained(given, &atom);
    });
    return counts ? BatchDependence{.kind = Kind::Sum, .terms = size.getSize(), .cause = op}
                  : BatchDependence();
  }
  auto any = [&](auto test) {
    return llvm::any_of(op->getOperands(), [&](Value x) { return test(of(x)); });
  };
  if (!any([](const BatchDependence &x) { return x.kind != Kind::Fixed; }))
    return {};
  if (std::optional<BatchDependence> scaled = followScaling(op))
    return *scaled;
  return any(hasRows) ? followRows(op) : followSums(op);
}

/// A constant is taken for a count if it is the batch's size, times that of part of a sample.
/// Halves of such means are common too, but `0.5 * sum` of two samples is likelier to be a sum.
BatchDependence BatchDependences::divide(BatchDependence x, double divisor,
                                         bool isWrittenSo) const {
  if (!batch.isConstant())
    return x;
  double share = divisor / static_cast<double>(batch.lowest());
  auto isSampleSize = [&](double size) {
    double whole = std::round(size);
    return whole >= 1 && whole < 0x1p62 && std::abs(size - whole) < 1e-5 * whole &&
           (llvm::is_contained(sampleSizes, static_cast<int64_t>(whole)) ||
            static_cast<int64_t>(whole) * batch == x.terms);
  };
  bool isCount = isWrittenSo ? isSampleSize(share) || isSampleSize(share / 2)
                             : divisor > 2.5 && isSampleSize(share);
  if (isCount && x.kind == Kind::Sum)
    return {.kind = Kind::Mean, .counts = {{Value(), std::llround(divisor)}}};
  if (isCount && x.kind == Kind::Rows)
    x.divisor = std::llround(divisor);
  return x;
}

/// Products and quotients in which one side is a constant, a count or its inverse.
std::optional<BatchDependence> BatchDependences::followScaling(Operation *op) const {
  bool divides = isa<graph::DivOp>(op);
  if (!divides && !isa<graph::MulOp>(op))
    return std::nullopt;
  for (unsigned side = 0; side < (divides ? 1 : 2); ++side) {
    Value scale = op->getOperand(1 - side);
    BatchDependence x = of(op->getOperand(side));
    if (op->getOperand(side).getType() != op->getResult(0).getType())
      continue;
    if (std::optional<double> constant = constantIn(scale); constant && x.kind != Kind::Fixed)
      return divide(x, std::abs(divides ? *constant : 1 / *constant), divides);

    std::optional<Count> count = divides ? countIn(scale) : std::nullopt;
    if (!divides && of(scale).kind == Kind::Inverse)
      count = of(scale).counts.front();
    if (!count)
      continue;
    // The mean of a mask divides a mean, or rows that are to be averaged, as its sum does a sum.
    bool isMean = of(count->value).kind == Kind::Mean;
    bool isPlainMean = x.kind == Kind::Mean && x.counts.size() == 1 && !x.counts.front().value;
    if (x.kind == Kind::Fixed)
      return BatchDependence{.kind = Kind::Inverse, .counts = {*count}, .cause = op};
    if (isMean ? isPlainMean : x.kind == Kind::Sum)
      return BatchDependence{.kind = Kind::Mean, .counts = {*count}};
    if (x.kind == Kind::Rows) {
      x.kind = Kind::Shares;
      x.counts = {*count};
      return x;
    }
  }
  return std::nullopt;
}

/// 0 if the result's batch is unknown, and nothing if the op sums over it or mixes it.
std::optional<Size> BatchDependences::strideAfter(OpOperand &operand) const {
  Operation *op = operand.getOwner();
  Value tensor = operand.get();
  Value result = op->getResult(0);
  Size stride = of(tensor).stride;
  std::optional<int64_t> axis = axisAt(tensor, stride);
  if (!axis || isa<graph::ReshapeOp>(op))
    return axis ? stride : 0;
  auto hasAxes = dyn_cast<graph::HasAxes>(op);
  graph::AxisSignature signature = hasAxes ? hasAxes.getAxisSignature() : graph::AxisSignature(op);
  const graph::AxisSignature::Axis &factors = signature.operand(operand.getOperandNumber())[*axis];
  Size run = stride / stridesOf(shapeOf(tensor))[*axis];
  for (auto [own, size] : llvm::enumerate(shapeOf(result))) {
    bool staysPut = std::cmp_equal(own, *axis) && rankOf(result) == rankOf(tensor);
    if (size == shapeOf(tensor)[*axis] && signature.result(0)[own] == factors &&
        (!factors.empty() || staysPut))
      return run * stridesOf(shapeOf(result))[own];
  }
  bool isSummed =
      llvm::is_contained(reducedAxes(op), *axis) || (isa<graph::MatmulOp>(op) && !factors.empty());
  return isSummed ? std::nullopt : std::optional<Size>(0);
}

bool BatchDependences::reducesBatch(Operation *op) const {
  SmallVector<int64_t> axes = reducedAxes(op);
  if (axes.empty() && !isa<graph::MatmulOp>(op))
    return false;
  if (batch == 1)
    return !axes.empty() && (rankOf(op->getResult(0)) == 0 ||
                             (axes.front() == 0 && shapeOf(op->getOperand(0)).front() == 1));
  return elementsOf(op->getResult(0)) == 1 ||
         llvm::all_of(op->getOpOperands(), [&](OpOperand &operand) {
           return !hasRows(of(operand.get())) || !strideAfter(operand);
         });
}

BatchDependence BatchDependences::followRows(Operation *op) const {
  BatchDependence result = {.kind = Kind::Rows};
  Linearity linearity = linearityOf(op);
  SmallVector<BatchDependence> rows;
  for (OpOperand &operand : op->getOpOperands()) {
    BatchDependence x = of(operand.get());
    if (hasRows(x)) {
      Size stride = strideAfter(operand).value_or(0);
      result.pairsSamples |= (x.pairsSamples && !op->hasTrait<graph::Contraction>()) ||
                             (stride != 0 && result.stride != 0 && stride != result.stride);
      result.stride = result.stride != 0 ? result.stride : stride;
      result.cause = result.cause ? result.cause : x.cause;
      if (x.pairsSamples &&
          (isa<graph::CrossEntropyOp, graph::LogSoftmaxOp>(op) || !reducedAxes(op).empty()))
        result.cause = op;
      rows.push_back(x);
    } else if (x.kind != Kind::Fixed && isFloat(operand.get()) &&
               elementsOf(viewed(operand.get())) == 1 &&
               (batch != 1 || rankOf(operand.get()) == 0)) {
      result.cause = op;
    }
  }

  // A division carries over if it applies to every term, or to one factor.
  auto isDivided = [](const BatchDependence &x) { return x.kind == Kind::Shares || x.divisor; };
  auto divided = llvm::filter_to_vector(rows, isDivided);
  size_t terms =
      llvm::count_if(op->getOperands(), [&](Value x) { return isFloat(x) && hasRows(of(x)); });
  bool carries = linearity == Linearity::Additive
                     ? !divided.empty() && divided.size() == terms &&
                           llvm::all_of(divided, [&](auto &x) { return x.kind == divided[0].kind; })
                     : linearity == Linearity::Product && divided.size() == 1 &&
                           (!isa<graph::DivOp>(op) || isDivided(of(op->getOperand(0))));
  for (const BatchDependence &x : divided) {
    if (carries) {
      result.kind = x.kind;
      result.divisor = x.divisor;
      llvm::append_range(result.counts, x.counts);
    } else if (x.kind == Kind::Shares) {
      result.cause = op;
    }
  }
  if (!reducesBatch(op))
    return result;

  bool sums = isa<graph::SumOp, graph::MatmulOp>(op);
  if (result.cause || (!sums && !isa<graph::MeanOp>(op)))
    return other(result.cause ? result.cause : op);
  if (result.kind == Kind::Shares) {
    bool isOverMeans = of(result.counts.front().value).kind == Kind::Mean;
    return sums == isOverMeans ? other(op)
                               : BatchDependence{.kind = Kind::Mean, .counts = result.counts};
  }
  if (sums && !result.divisor)
    return {.kind = Kind::Sum, .terms = termsOf(op), .cause = op};
  return {.kind = Kind::Mean, .counts = {{Value(), sums ? *result.divisor : termsOf(op)}}};
}

BatchDependence BatchDependences::followSums(Operation *op) const {
  Linearity linearity = linearityOf(op);
  bool addsToGradient = isa<graph::AddOp, graph::SubOp>(op) && hasGradient(op->getResult(0));
  SmallVector<BatchDependence> parts;
  for (OpOperand &operand : op->getOpOperands()) {
    Value value = operand.get();
    // `where(count > 0, mean, 0)` only guards, and a term without a gradient changes no update.
    bool isGuard = isa<graph::SelectOp>(op) && operand.getOperandNumber() == 0 &&
                   value.getDefiningOp<graph::CompareOp>() &&
                   llvm::any_of(value.getDefiningOp()->getOperands(),
                                [&](Value x) { return countIn(x).has_value(); }) &&
                   llvm::any_of(value.getDefiningOp()->getOperands(),
                                [](Value x) { return constantIn(x) == 0.0; });
    if (of(value).kind != Kind::Fixed && !isGuard && (!addsToGradient || hasGradient(value)))
      parts.push_back(of(value));
  }
  if (parts.empty())
    return {};
  for (const BatchDependence &part : parts)
    if (part.kind == Kind::Other)
      return part;
  bool isDivisor = isa<graph::DivOp>(op) && of(op->getOperand(1)).kind != Kind::Fixed;
  if (linearity == Linearity::None || isDivisor ||
      (linearity == Linearity::Product && parts.size() > 1))
    return other(op);

  BatchDependence result = parts.front();
  for (const BatchDependence &part : llvm::drop_begin(parts)) {
    if (part.kind != result.kind || part.kind == Kind::Inverse)
      return part.kind == Kind::Sum ? other(part.cause) : other(result.cause ? result.cause : op);
    llvm::append_range(result.counts, part.counts);
  }
  if (isa<graph::SumOp>(op))
    result.terms *= termsOf(op);
  return result;
}

} // namespace berth::optimizer
