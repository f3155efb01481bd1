// WeighCalls: finds how much each call counts for, when calls or ranks are averaged.
//
// Expects: a model as the user wrote it, in which a mean can still be told.
// Ensures: each training entry has one more result, marked `plan.weight`. It is
//   `optimizer.call_weight` if that is set. Otherwise it is what the loss divides its sum over
//   samples by, so that the weighted mean over calls is the loss of the joined batch. A call for
//   which no weight gives that stops at a check. A count of zero makes no gradient NaN.
// Method: BatchDependence says whether the loss is a sum of means. If they divide by different
//   counts, one weight serves only the calls in which all have counted the same share of positions.

#define GEN_PASS_DEF_WEIGHCALLS
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/State.h"
#include "passes/optimizer/BatchDependence.h"
#include "passes/optimizer/Linearity.h"
#include "passes/optimizer/Updates.h"

#include <cmath>

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

/// Of each count's positions to those of the first. Calls of all shapes must agree in them.
using Proportions = SmallVector<double>;

double ratio(Count x, Count y) {
  return static_cast<double>(x.full.highest()) / static_cast<double>(y.full.highest());
}

class Weigher {
public:
  Weigher(func::FuncOp entry, AddedState &added)
      : entry(entry), added(added), results(entry.front().getTerminator()), b(results), flow(entry),
        dependences(entry, flow,
                    autodiff::findGradientSources(entry, added.symbols, /*withFrozen=*/true)),
        loss(dependences.of(results->getOperand(0))), nonlinear(findNonlinearDerivative(flow)) {}

  void run(std::optional<Proportions> &ofOtherShapes, bool willNarrow) {
    b.setInsertionPointToStart(&entry.front());
    Expr given = added.read(b, callWeight, scalar(), -1);
    Expr weight = given;
    Expr isUnset = given < 0;
    if (auto [cause, reason] = findObstacle(ofOtherShapes); cause) {
      refuseIf(isUnset, cause, reason);
    } else {
      weight = weighByCounts(given);
      guardDivisions();
    }
    // Such a derivative must see the cotangents that eager would give it.
    bool isSeen = llvm::any_of(flow.ownBackward(), [&](Operation *op) {
      return isa<graph::WriteOp>(op) || llvm::is_contained(op->getUsers(), results);
    });
    NamedAttrList marks(ArrayRef{NamedAttribute(weightAttribute, b.getUnitAttr())});
    // A count of labels would take a cotangent out of the range of f16.
    bool isNarrow = willNarrow || llvm::any_of(entry.front(), [](Operation &op) {
                      return llvm::any_of(op.getResults(),
                                          [](Value x) { return getElementTypeOrSelf(x).isF16(); });
                    });
    if (nonlinear || isSeen || isNarrow)
      marks.append(weighsLastAttribute, b.getUnitAttr());
    results->insertOperands(results->getNumOperands(), Value(weight));
    (void)entry.insertResult(entry.getNumResults(), scalar(), b.getDictionaryAttr(marks));
  }

private:
  TensorType scalar() { return TensorType::get({}, b.getF64Type()); }

  std::pair<Operation *, StringRef> findObstacle(std::optional<Proportions> &ofOtherShapes) const {
    if (nonlinear)
      return {nonlinear, "this hook or backward is not linear in its gradient"};
    if (loss.kind == BatchDependence::Sum)
      return {loss.cause, "the loss sums over samples here, and never divides by their count"};
    if (loss.cause)
      return {loss.cause, "from here on, the loss is no mean over samples"};
    Proportions own;
    for (Count count : loss.counts)
      own.push_back(ratio(count, loss.counts.front()));
    ofOtherShapes = ofOtherShapes.value_or(own);
    if (own == ofOtherShapes)
      return {};
    return {results->getOperand(0).getDefiningOp(),
            "the loss has several means, whose sizes do not keep their ratio between shapes"};
  }

  Expr weighByCounts(Expr given) {
    Operation *latest = Value(given).getDefiningOp();
    for (Count count : loss.counts)
      if (count.value && latest->isBeforeInBlock(count.value.getDefiningOp()))
        latest = count.value.getDefiningOp();
    for (auto set : entry.getOps<graph::SetSizeOp>())
      latest = latest->isBeforeInBlock(set) ? set : latest;
    b.setInsertionPointAfter(latest);
    Count first = loss.counts.empty() ? Count{Value(), 1} : loss.counts.front();
    Expr own = dependences.valueOf(first, b);
    Expr differs;
    for (Count count : llvm::drop_begin(loss.counts, !loss.counts.empty())) {
      if (count.value == first.value &&
          (count.value || count.full * first.full.highest() == first.full * count.full.highest()))
        continue;
      Expr gap =
          graph::apply<graph::AbsOp>(dependences.valueOf(count, b) * ratio(first, count) - own);
      differs = differs.isNull() ? gap > own * 1e-6 : differs | (gap > own * 1e-6);
    }
    if (!differs.isNull())
      refuseIf(differs & (given < 0), results->getOperand(0).getDefiningOp(),
               "the loss has several means, and in this call they leave out different shares of "
               "their positions");
    return select(given < 0, own, given);
  }

  void refuseIf(Expr condition, Operation *cause, StringRef reason) {
    auto check = graph::CheckIndexOp::create(b, cause->getLoc(), condition.cast(b.getI64Type()), 0,
                                             1, IntegerAttr());
    check->setAttr(plan::messageAttribute,
                   b.getStringAttr(reason +
                                   ", so no weight for a call gives the gradient of the "
                                   "joined batch; state what a call counts for, with "
                                   "step.call_weight, --set call_weight=1 or the tensor " +
                                   callWeight.name()));
  }

  /// A call that counts nothing has a weight of 0, which a division by its count would turn to NaN.
  void guardDivisions() {
    SmallVector<Value> divisors;
    for (auto division : llvm::to_vector(entry.getOps<graph::DivOp>())) {
      std::optional<Count> count = dependences.countIn(division.getRhs());
      if (!count || llvm::none_of(loss.counts, [&](Count c) { return c.value == count->value; }))
        continue;
      graph::ExprBuilder at(division);
      Expr divisor = at.of(division.getRhs());
      if (elementsOf(divisor) == 1 && isNeededForLoss(division))
        divisors.push_back(divisor);
      division.getRhsMutable().assign(select(divisor == 0, 1, divisor));
    }
    b.setInsertionPoint(results);
    for (Value divisor : divisors)
      results->setOperand(
          0, select(b.of(divisor).reshape({}) == 0, NAN, b.of(results->getOperand(0))));
  }

  /// Whether its NaN would have reached the loss, and is not hidden behind a `where`.
  bool isNeededForLoss(Operation *division) const {
    llvm::SetVector<Operation *> users;
    users.insert(division);
    for (size_t index = 0; index < users.size(); ++index)
      for (OpOperand &use : users[index]->getUses()) {
        if (use.getOwner() == results && use.getOperandNumber() == 0)
          return true;
        if (!isa<graph::SelectOp>(use.getOwner()))
          users.insert(use.getOwner());
      }
    return false;
  }

  func::FuncOp entry;
  AddedState &added;
  Operation *results;
  graph::ExprBuilder b;
  autodiff::GradientFlow flow;
  BatchDependences dependences;
  BatchDependence loss;
  Operation *nonlinear;
};

struct WeighCalls : impl::WeighCallsBase<WeighCalls> {
  using WeighCallsBase::WeighCallsBase;

  void transform() override {
    AddedState added(getOperation());
    llvm::StringMap<std::optional<Proportions>> proportions;
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (graph::entryKind(entry) == graph::EntryKind::Train) {
        // Two losses over the same labels then have one count.
        mergeEqualValues(entry);
        Weigher(entry, added).run(proportions[graph::originalName(entry)], f16);
      }
    if (failed(added.status()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::optimizer
