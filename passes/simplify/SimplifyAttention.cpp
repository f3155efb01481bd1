// SimplifyAttention: gives attention back what tracing spelled out around it.
//
// Expects: indices folded, which only makes the proofs shorter.
// Ensures: attention is causal if its mask hides every later key, whatever the inputs. The mask
//   keeps only what still matters, such as padding, and without the axes that it no longer varies
//   along. Keys and values that were repeated for each query head are shared again.
// Method: ElementRanges proves facts about the mask in time linear in the positions, however it was
//   computed. Each part of the mask that is constant on the visible scores becomes that constant.

#define GEN_PASS_DEF_SIMPLIFYATTENTION
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/simplify/ElementRanges.h"

#include "mlir/Dialect/Traits.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <map>
#include <numeric>

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::AxisSignature;

//===----------------------------------------------------------------------===//
// Masks
//===----------------------------------------------------------------------===//

/// Whether each element of the result comes from the same query and key of the one operand.
bool keepsScoresInPlace(Operation *op) {
  return isa<graph::BroadcastOp>(op) ||
         (isa<graph::ReshapeOp>(op) &&
          shapeOf(op->getOperand(0)).take_back(2) == shapeOf(op->getResult(0)).take_back(2));
}

class MaskSimplifier {
public:
  explicit MaskSimplifier(graph::AttentionOp op)
      : b(op), queries(shapeOf(op.getQuery())[2]), keys(shapeOf(op.getKey())[2]),
        causal(op.getCausal()) {}

  /// The mask that remains, if any, and whether the attention is causal.
  std::pair<Value, bool> run(Value mask) {
    if (causal || keys > 1) {
      // A finite stand-in for minus infinity is as good only where each row sees some key.
      constexpr double farBelowAnyScore = -1e30;
      if (changesNothing(mask, Region::Earlier) && (causal || hidesLater(mask, farBelowAnyScore)))
        return {Value(), true};
      causal = causal || hidesLater(mask, -std::numeric_limits<double>::infinity());
    }
    return {changesNothing(mask, Region::All) ? Value() : narrow(mask), causal};
  }

private:
  /// Of the scores. A query's own key counts as earlier.
  enum class Region : uint8_t { All, Earlier, Later };

  /// The element that `part` has throughout a region, if there is one.
  TypedAttr constantIn(Value part, Region region) const {
    Shape shape(shapeOf(part).drop_back(std::min<int64_t>(rankOf(part), 2)));
    size_t queryAxis = shape.size();
    shape.append({queries, keys});
    ElementRanges ranges(part, shape);
    Shape corner(shape.size(), 0);
    corner.back() = region == Region::Later ? 1 : 0;
    std::optional<APInt> bits = ranges.at(corner);
    auto agrees = [&](ElementRanges::Box box, const ConstantIntRanges &range) {
      Bounds query = box[queryAxis];
      Bounds key = box[queryAxis + 1];
      return (region == Region::Earlier && key.lowest > query.highest) ||
             (region == Region::Later && key.highest <= query.lowest) ||
             range.getConstantValue() == bits;
    };
    // A triangle takes a few boxes for each position, so this is enough for the longest contexts.
    constexpr int64_t maxWork = 1 << 23;
    if (!bits || !ranges.everywhere(agrees, maxWork))
      return {};
    Type type = getElementTypeOrSelf(part);
    if (auto floats = dyn_cast<FloatType>(type))
      return FloatAttr::get(type, APFloat(floats.getFloatSemantics(), *bits));
    return IntegerAttr::get(type, *bits);
  }

  /// What a mask adds to each score of a region, or NaN if that varies.
  double biasIn(Value mask, Region region) const {
    TypedAttr element = constantIn(mask, region);
    if (!element)
      return std::numeric_limits<double>::quiet_NaN();
    if (auto attends = dyn_cast<BoolAttr>(element))
      return attends.getValue() ? 0 : -std::numeric_limits<double>::infinity();
    return cast<FloatAttr>(element).getValueAsDouble();
  }

  bool changesNothing(Value mask, Region region) const { return biasIn(mask, region) == 0; }

  /// Minus infinity hides a key whatever is added to it, so the terms of a sum count too.
  bool hidesLater(Value mask, double atMost) const {
    llvm::SmallSetVector<Value, 8> terms;
    terms.insert(mask);
    for (size_t next = 0; next < terms.size(); ++next) {
      if (biasIn(terms[next], Region::Later) <= atMost)
        return true;
      atMost = -std::numeric_limits<double>::infinity();
      Operation *op = terms[next].getDefiningOp();
      if (op && (isa<graph::AddOp>(op) || keepsScoresInPlace(op)))
        terms.insert_range(op->getOperands());
    }
    return false;
  }

  /// A value that broadcasts to `part`, and equals it wherever a score is visible.
  Value narrow(Value part) {
    if (Value known = narrowed.lookup(part))
      return known;
    Value result = build(part);
    return narrowed[part] = result;
  }

  Value build(Value part) {
    if (auto broadcast = part.getDefiningOp<graph::BroadcastOp>())
      return narrow(broadcast.getInput());
    if (Attribute element = constantIn(part, causal ? Region::Earlier : Region::All))
      return graph::ConstantOp::create(
          b, DenseElementsAttr::get(typeOf(part).clone(ArrayRef<int64_t>()), element));
    Operation *op = part.getDefiningOp();
    if (!op || shapeOf(part).take_back(2) != ArrayRef{queries, keys} ||
        (!op->hasTrait<graph::Broadcasting>() && !keepsScoresInPlace(op)))
      return part;

    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return narrow(x); });
    if (llvm::equal(operands, op->getOperands()))
      return part;
    Shape shape;
    for (Value operand : operands)
      OpTrait::util::getBroadcastedShape(Shape(shape), shapeOf(operand), shape);
    if (op->hasTrait<graph::Broadcasting>())
      return clone(b, op, typeOf(part).clone(shape), operands)->getResult(0);

    shape.insert(shape.begin(), 2, 1);
    auto withNarrowScores = [&](Value like) {
      Shape whole(shapeOf(like).drop_back(2));
      whole.append(shape.end() - 2, shape.end());
      return whole;
    };
    return b.of(operands.front())
        .broadcast(withNarrowScores(op->getOperand(0)))
        .reshape(withNarrowScores(part));
  }

  graph::ExprBuilder b;
  int64_t queries;
  int64_t keys;
  bool causal;
  DenseMap<Value, Value> narrowed;
};

void simplifyMasks(func::FuncOp entry) {
  // Layers share their mask, and so its proof.
  std::map<std::tuple<const void *, int64_t, int64_t, bool>, std::pair<Value, bool>> simplified;
  for (auto op : entry.getOps<graph::AttentionOp>()) {
    Value mask = op.getMask();
    if (!mask || elementsOf(op.getQuery()) == 0 || elementsOf(op.getKey()) == 0)
      continue;
    auto [known, fresh] =
        simplified.try_emplace({mask.getAsOpaquePointer(), shapeOf(op.getQuery())[2],
                                shapeOf(op.getKey())[2], op.getCausal()});
    if (fresh)
      known->second = MaskSimplifier(op).run(mask);
    auto [rest, causal] = known->second;
    op.getMaskMutable().assign(rest ? ValueRange(rest) : ValueRange());
    op.setCausal(causal);
  }
}

//===----------------------------------------------------------------------===//
// Grouped keys and values
//===----------------------------------------------------------------------===//

/// The views that lead from a tensor back to a broadcast along the innermost part of one axis.
class Repetition {
public:
  Repetition(Value tensor, int64_t axis) {
    int64_t divisor = 0;
    while (auto view = tensor.getDefiningOp<graph::ViewLike>()) {
      AxisSignature signature = cast<graph::HasAxes>(*view).getAxisSignature();
      if (signature.result(0)[axis].empty() || signature.undivided({1, axis}) != 1)
        return;
      AxisSignature::Factor innermost = signature.result(0)[axis].back();
      divisor = std::gcd(divisor, signature.size(innermost));
      views.emplace_back(view, axis);

      ArrayRef<AxisSignature::Axis> source = signature.operand(0);
      const auto *found = llvm::find_if(source, [&](const AxisSignature::Axis &factors) {
        return llvm::is_contained(factors, innermost);
      });
      if (found == source.end()) {
        run = divisor;
        return;
      }
      axis = found - source.begin();
      if (found->back() != innermost || signature.undivided({0, axis}) != 1)
        return;
      tensor = view->getOperand(0);
    }
  }

  /// The tensor with one position for each `count` of them; `count` divides `run`.
  Value thinned(OpBuilder &b, int64_t count) const {
    Value value = views.back().first->getOperand(0);
    for (auto [view, axis] : llvm::reverse(views)) {
      RankedTensorType type = typeOf(view->getResult(0));
      Shape shape(type.getShape());
      shape[axis] /= count;
      value = clone(b, view, type.clone(shape), value)->getResult(0);
    }
    return value;
  }

  /// The axis is made of runs of this many equal positions.
  int64_t run = 1;

private:
  SmallVector<std::pair<Operation *, int64_t>> views;
};

void shareKeys(graph::AttentionOp op) {
  constexpr int64_t heads = 1;
  Repetition keys(op.getKey(), heads);
  Repetition values(op.getValue(), heads);
  int64_t group = std::gcd(keys.run, values.run);
  if (group == 1)
    return;
  OpBuilder b(op);
  op.getKeyMutable().assign(keys.thinned(b, group));
  op.getValueMutable().assign(values.thinned(b, group));
}

struct SimplifyAttention : impl::SimplifyAttentionBase<SimplifyAttention> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      simplifyMasks(entry);
      for (auto op : entry.getOps<graph::AttentionOp>())
        shareKeys(op);
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::simplify
