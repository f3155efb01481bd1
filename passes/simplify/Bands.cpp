// ElementRanges proves facts about a mask in time linear in the positions, however it was computed.
// They give the band that it stays within. Each part of the mask that is constant there becomes
// that constant.

#include "passes/simplify/Bands.h"

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Layers.h"
#include "dialects/graph/Masks.h"
#include "passes/simplify/ElementRanges.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <ranges>

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::keepsScoresInPlace;
using runtime::AttentionBand;

constexpr double minusInfinity = -std::numeric_limits<double>::infinity();

class BandFinder {
public:
  explicit BandFinder(graph::AttentionOp op)
      : b(op), queries(shapeOf(op.getQuery())[2]), keys(shapeOf(op.getKey())[2]),
        band(graph::bandOf(op)) {}

  Masking run(Value mask) {
    // A finite stand-in for minus infinity is as good only where each row sees some key.
    constexpr double farBelowAnyScore = -1e30;
    AttentionBand nearly = bandOf(mask, farBelowAnyScore);
    if (keys.lowest() > 0 && (queries - 1 - nearly.before).isSurelyBelow(keys) &&
        biasIn(mask, {Side::Inside, nearly}) == 0)
      return {Value(), nearly};
    band = isFloat(mask) ? bandOf(mask, minusInfinity) : nearly;
    return {biasIn(mask, {Side::Inside, band}) == 0 ? Value() : narrow(mask), band};
  }

private:
  enum class Side : uint8_t { Inside, Before, After };

  /// Scores on one side of a band.
  struct Region {
    Side side;
    AttentionBand band;
    /// Only the score of the first query or key that is nearest to the band.
    bool isCorner = false;

    bool misses(Bounds query, Bounds key) const {
      if (side == Side::Before)
        return key.lowest >= query.highest - band.before;
      if (side == Side::After)
        return key.highest <= query.lowest + band.after;
      return key.highest < query.lowest - band.before || key.lowest > query.highest + band.after;
    }
  };

  /// The element that `part` has throughout a region, if there is one.
  TypedAttr constantIn(Value part, Region region) const {
    Shape shape(shapeOf(part).drop_back(std::min<int64_t>(rankOf(part), 2)));
    size_t queryAxis = shape.size();
    shape.append({queries, keys});
    ElementRanges ranges(part, shape);
    Integers corner(shape.size(), 0);
    corner[queryAxis] = region.side == Side::Before ? region.band.before + 1 : 0;
    corner.back() = region.side == Side::After ? region.band.after + 1 : 0;
    std::optional<APInt> bits = ranges.at(corner);
    auto agrees = [&](ElementRanges::Box box, const ConstantIntRanges &range) {
      return region.misses(box[queryAxis], box[queryAxis + 1]) || range.getConstantValue() == bits;
    };
    // An edge takes a few boxes for each position, so this is enough for the longest contexts.
    constexpr int64_t maxWork = 1 << 24;
    if (!bits || !(region.isCorner || ranges.everywhere(agrees, maxWork)))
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
      return attends.getValue() ? 0 : minusInfinity;
    return cast<FloatAttr>(element).getValueAsDouble();
  }

  /// Minus infinity hides a key whatever is added to it, so the terms of a sum count too.
  bool hides(Value mask, Region region, double atMost) const {
    llvm::SmallSetVector<Value, 8> terms;
    terms.insert(mask);
    for (size_t next = 0; next < terms.size(); ++next) {
      if (biasIn(terms[next], region) <= atMost)
        return true;
      atMost = minusInfinity;
      Operation *op = terms[next].getDefiningOp();
      if (op && (isa<graph::AddOp>(op) || keepsScoresInPlace(op)))
        terms.insert_range(op->getOperands());
    }
    return false;
  }

  /// `band`, narrowed to where the mask is above `atMost`. The first key and the first query
  /// suggest each bound, which is then proved for all.
  AttentionBand bandOf(Value mask, double atMost) const {
    auto bound = [&](Side side, int64_t known, int64_t positions) {
      auto hidesBeyond = [&](int64_t distance, bool isCorner) {
        return hides(mask, {side, {distance, distance}, isCorner}, atMost);
      };
      int64_t limit = std::min(known, positions - 1);
      int64_t found = *std::ranges::partition_point(
          std::views::iota(int64_t{0}, limit + 1),
          [&](int64_t distance) { return distance < limit && !hidesBeyond(distance, true); });
      return found < limit && hidesBeyond(found, false) ? found : known;
    };
    return {bound(Side::Before, band.before, queries.highest()),
            bound(Side::After, band.after, keys.highest())};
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
    if (Attribute element = constantIn(part, {Side::Inside, band}))
      return graph::ConstantOp::create(
          b, DenseElementsAttr::get(typeOf(part).clone(Shape()), element));
    Operation *op = part.getDefiningOp();
    if (!op || shapeOf(part).take_back(2) != ArrayRef{queries, keys} ||
        (!op->hasTrait<graph::Broadcasting>() && !keepsScoresInPlace(op)))
      return part;

    auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return narrow(x); });
    if (llvm::equal(operands, op->getOperands()))
      return part;
    if (keepsScoresInPlace(op))
      return graph::viewLike(op, b.of(operands.front()));
    // At once, so that forward and backward find the same terms in the mask.
    bool isBoth = isa<graph::AndOp>(op) && getElementTypeOrSelf(part).isInteger(1);
    if (isBoth || isa<graph::OrOp, graph::AddOp>(op))
      for (int one : {0, 1})
        if (graph::splatValue(operands[one]) == (isBoth ? 1 : 0))
          return operands[1 - one];
    Shape shape;
    for (Value operand : operands)
      shape = broadcastShapes(shape, shapeOf(operand)).value_or(shape);
    return clone(b, op, typeOf(part).clone(shape), operands)->getResult(0);
  }

  graph::ExprBuilder b;
  Size queries;
  Size keys;
  AttentionBand band;
  DenseMap<Value, Value> narrowed;
};

} // namespace

Masking findBand(graph::AttentionOp op) { return BandFinder(op).run(op.getMask()); }

} // namespace berth::simplify
