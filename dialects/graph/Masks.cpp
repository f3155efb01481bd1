#include "dialects/graph/Masks.h"

#include "runtime/abi/AttentionTags.h"

using namespace mlir;

namespace berth::graph {

bool keepsScoresInPlace(Operation *op) {
  return isa<BroadcastOp>(op) || (isa<ReshapeOp>(op) && shapeOf(op->getOperand(0)).take_back(2) ==
                                                            shapeOf(op->getResult(0)).take_back(2));
}

/// The last two sizes, with 1 for an axis that is absent.
static std::array<Size, 2> scoresOf(Value part) {
  Shape shape = {1, 1};
  llvm::append_range(shape, shapeOf(part));
  return {shape[shape.size() - 2], shape.back()};
}

Expr viewLike(Operation *op, Expr part) {
  if (isa<BroadcastOp>(op))
    return part;
  auto withItsScores = [&](Value like) {
    Shape whole(shapeOf(like).drop_back(2));
    llvm::append_range(whole, scoresOf(part));
    return whole;
  };
  return part.broadcast(withItsScores(op->getOperand(0))).reshape(withItsScores(op->getResult(0)));
}

namespace {

using runtime::TagRelations;

/// Those of `x` against `y` for which a comparison holds.
int outcomesOf(Predicate predicate) {
  switch (predicate) {
  case Predicate::eq:
    return TagRelations::Equal;
  case Predicate::lt:
    return TagRelations::Less;
  case Predicate::gt:
    return TagRelations::Greater;
  case Predicate::ne:
    return TagRelations::Less | TagRelations::Greater;
  case Predicate::le:
    return TagRelations::Less | TagRelations::Equal;
  case Predicate::ge:
    return TagRelations::Greater | TagRelations::Equal;
  }
  llvm_unreachable("unknown predicate");
}

/// A mask as a conjunction of terms that each compare a query with a key, or vary along one alone.
class Conjunction {
public:
  /// False if the mask, or its negation, is no such conjunction.
  bool add(Value mask, bool isNegated = false) {
    constexpr int64_t maxParts = 256;
    if (!isFloat(mask) && llvm::is_contained(scoresOf(mask), 1)) {
      (scoresOf(mask)[0] == 1 ? ofKeys : ofQueries).push_back({mask, views, isNegated});
      return true;
    }
    Operation *op = mask.getDefiningOp();
    if (!op || ++parts > maxParts)
      return false;
    if (keepsScoresInPlace(op)) {
      views.push_back(op);
      bool fits = add(op->getOperand(0), isNegated);
      views.pop_back();
      return fits;
    }
    if (isa<SelectOp>(op) && isFloat(mask)) {
      constexpr double hidden = -std::numeric_limits<double>::infinity();
      std::pair biases(splatValue(op->getOperand(1)), splatValue(op->getOperand(2)));
      bool hides = biases.first == hidden && biases.second == 0;
      return (hides || (biases.first == 0 && biases.second == hidden)) &&
             add(op->getOperand(0), hides);
    }
    if (isa<NotOp>(op))
      return add(op->getOperand(0), !isNegated);
    if (isNegated ? isa<OrOp>(op) : isa<AndOp>(op))
      return add(op->getOperand(0), isNegated) && add(op->getOperand(1), isNegated);
    return isa<CompareOp>(op) && addComparison(cast<CompareOp>(op), isNegated);
  }

  SplitMask build(ImplicitLocOpBuilder &b) const {
    SmallVector<Expr> queryTags, keyTags;
    int64_t digits = 0;
    auto addTag = [&](Expr query, Expr key, int64_t outcomes) {
      digits |= outcomes << (3 * queryTags.size());
      queryTags.push_back(query.cast(b.getI64Type()));
      keyTags.push_back(key.cast(b.getI64Type()).transpose());
    };
    for (const auto &[query, key, outcomes] : comparisons)
      addTag(query.build(b), key.build(b), outcomes);
    if (Expr seeing = all(ofQueries, b); !seeing.isNull())
      addTag(seeing, seeing.filled(0, {1, 1, 1, 1}), TagRelations::Less);
    if (queryTags.empty())
      return {all(ofKeys, b)};
    return {all(ofKeys, b), sideBySide(queryTags), sideBySide(keyTags),
            b.getI64IntegerAttr(digits)};
  }

private:
  struct Part {
    Value value;
    SmallVector<Operation *, 2> views; ///< From the mask down to it.
    bool isNegated = false;

    /// With the mask's own four axes.
    Expr build(ImplicitLocOpBuilder &b) const {
      Expr part = isNegated ? apply<NotOp>(Expr(b, value)) : Expr(b, value);
      for (Operation *view : llvm::reverse(views))
        part = viewLike(view, part);
      while (part.rank() < 4)
        part = part.unsqueeze(0);
      return part;
    }
  };

  struct Comparison {
    Part query, key;
    int outcomes;
  };

  bool addComparison(CompareOp op, bool isNegated) {
    Value key = op.getLhs(), query = op.getRhs();
    int outcomes = outcomesOf(op.getPredicate()) ^ (isNegated ? TagRelations::Any : 0);
    bool isOrdered = !(outcomes & TagRelations::Less) != !(outcomes & TagRelations::Greater);
    if (scoresOf(key)[0] != 1) {
      std::swap(key, query);
      outcomes ^= isOrdered ? TagRelations::Less | TagRelations::Greater : 0;
    }
    // A cast would turn the order of booleans round. One tag is kept for `ofQueries`.
    if (scoresOf(key)[0] != 1 || scoresOf(query)[1] != 1 || isFloat(key) ||
        (isOrdered && getElementTypeOrSelf(key).isInteger(1)) ||
        comparisons.size() + 1 == TagRelations::maxTags)
      return false;
    comparisons.push_back({{query, views}, {key, views}, outcomes});
    return true;
  }

  /// Null for none.
  static Expr all(ArrayRef<Part> terms, ImplicitLocOpBuilder &b) {
    Expr result;
    for (const Part &term : terms)
      result = result.isNull() ? term.build(b) : result & term.build(b);
    return result;
  }

  static Value sideBySide(ArrayRef<Expr> tags) {
    Shape shape(4, 1);
    for (Expr tag : tags)
      for (auto [size, own] : llvm::zip_equal(shape, tag.shape()))
        size = own == 1 ? size : own;
    auto columns =
        llvm::map_to_vector(tags, [&](Expr tag) -> Value { return tag.broadcast(shape); });
    return tags.front().make<ConcatOp>(columns, 3);
  }

  SmallVector<Operation *, 2> views;
  int64_t parts = 0;
  SmallVector<Part, 2> ofQueries, ofKeys;
  SmallVector<Comparison, 2> comparisons;
};

} // namespace

SplitMask splitMask(Value mask, ImplicitLocOpBuilder &builder) {
  Conjunction terms;
  if (mask && !llvm::is_contained(scoresOf(mask), 1) && terms.add(mask))
    return terms.build(builder);
  return {mask};
}

} // namespace berth::graph
