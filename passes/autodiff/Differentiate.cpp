// Differentiate: appends reverse-mode backward to each entry that trains.
//
//   %y = graph.mul %x, %w              %y = graph.mul %x, %w
//   return %y                  ->      %kept = graph.save %x
//                                      %g = graph.backward of [0]
//                                      %dw = graph.mul %g, %kept
//                                      graph.gradient @w, %dw
//
// Ensures: a graph.gradient for each parameter, frozen or not, and each graph.wrt argument that a
//   result depends on, or did as it was written. Every op after graph.backward follows from a
//   cotangent; what a derivative needs besides is computed in forward, and crosses through a
//   graph.save. A split entry has one backward after another, each for a set of its results, and
//   they share the saves. The model's own derivatives are part of each.
// Method: a missing cotangent is a symbolic zero, so no work is built for it. Dividing the work by
//   whether it depends on a cotangent follows JAX (Radul et al., "You Only Linearize Once").
//   Cotangents are pulled back latest op first, and only as far as the next graph.cotangent needs.

#define GEN_PASS_DEF_DIFFERENTIATE
#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/Phases.h"
#include "passes/autodiff/ResultSets.h"

#include "mlir/IR/IRMapping.h"

#include <map>

using namespace mlir;

namespace berth::autodiff {
namespace {

using graph::Expr;

class Backward {
public:
  Backward(func::FuncOp entry, SymbolTable &symbols)
      : entry(entry), symbols(symbols), results(entry.front().getTerminator()), b(results),
        flow(entry),
        // A result of a split entry that only frozen parameters reach must get no backward.
        sources(findGradientSources(entry, symbols, /*withFrozen=*/!isSplit())) {
    findActive();
  }

  LogicalResult build() {
    SmallVector<Integers> sets = {Integers{0}};
    if (isSplit())
      sets = chooseResultSets(entry, flow, sources);
    for (const Integers &numbers : sets)
      if (failed(buildFor(numbers)))
        return failure();
    eraseOwnBackward();
    if (sets.empty())
      return success();
    mergeEqualValues(entry);
    saveCrossingValues();
    return success();
  }

private:
  bool isSplit() const { return graph::entryKind(entry) == graph::EntryKind::Split; }

  LogicalResult buildFor(ArrayRef<int64_t> numbers) {
    seed(numbers);
    copyOwnBackward();
    pullBackAfter(-1);
    for (auto intercept : entry.getOps<graph::InterceptOp>())
      if (cotangents.contains(intercept))
        return emitError(intercept.getLoc())
               << "a gradient reaches this value after its cotangent was last read";

    llvm::SetVector<Attribute> missing;
    for (int64_t number : numbers)
      if (auto written = entry.getResultAttrOfType<ArrayAttr>(number, reachesAttribute))
        missing.insert_range(written);
    DenseSet<Attribute> given;
    for (auto &[source, name] : sources)
      if (Value gradient = cotangents.lookup(source)) {
        b.setInsertionPoint(results);
        if (linear.contains(gradient))
          b.setInsertionPointAfterValue(gradient);
        graph::GradientOp::create(b, source.getLoc(), name, gradient);
        given.insert(name);
      }
    for (Attribute name : missing)
      if (!given.contains(name))
        giveZeros(name);
    return success();
  }

  void giveZeros(Attribute name) {
    auto symbol = dyn_cast<FlatSymbolRefAttr>(name);
    Type type = symbol ? symbols.lookup<graph::ParameterOp>(symbol.getAttr()).getType()
                       : entry.getArgumentTypes()[cast<IntegerAttr>(name).getInt()];
    b.setInsertionPoint(results);
    graph::GradientOp::create(b, name, b.filled(type, 0));
  }

  /// A value is active if it is a float that depends on a source, or is intercepted.
  void findActive() {
    active.insert_range(llvm::make_first_range(sources));
    for (auto [position, op] : llvm::enumerate(entry.front())) {
      positions[&op] = static_cast<int64_t>(position);
      if (isa<graph::InterceptOp>(op) ||
          (isa<graph::Differentiable>(op) &&
           llvm::any_of(flow.next(op.getResult(0)), [&](Value x) { return active.contains(x); })))
        active.insert(op.getResult(0));
    }
  }

  /// Copies the model's own derivatives into backward, but for those that no cotangent reaches.
  void copyOwnBackward() {
    copies.clear();
    bool isLatestReached = true;
    for (Operation *op : flow.ownBackward()) {
      b.setLoc(op->getLoc());
      auto isLeftOut = [&](Value x) { return flow.dependsOnCotangent(x) && !copies.contains(x); };
      if (auto read = dyn_cast<graph::CotangentOp>(op)) {
        isLatestReached = takeCotangents(read);
      } else if (llvm::any_of(op->getOperands(), isLeftOut)) {
        continue;
      } else if (auto handover = dyn_cast<graph::BackpropagateOp>(op)) {
        Value gradient = copies.lookupOrNull(handover.getGradient());
        if (active.contains(handover.getTarget()) && (gradient || isLatestReached))
          accumulate(handover.getTarget(),
                     b.of(gradient ? gradient : inBackward(handover.getGradient())));
      } else {
        linear.insert_range(b.clone(*op, copies)->getResults());
      }
      for (Operation *built = lastSorted->getNextNode(); built != results;
           built = built->getNextNode())
        linear.insert_range((lastSorted = built)->getResults());
    }
  }

  /// Whether any had one.
  bool takeCotangents(graph::CotangentOp read) {
    for (Value intercepted : read.getIntercepted())
      pullBackAfter(positions.at(intercepted.getDefiningOp()));
    if (llvm::none_of(read.getIntercepted(), [&](Value x) { return cotangents.contains(x); }))
      return false;
    b.setLoc(read.getLoc());
    for (auto [intercepted, result] : llvm::zip_equal(read.getIntercepted(), read.getResults())) {
      Value cotangent = cotangents.lookup(intercepted);
      copies.map(result, cotangent ? cotangent : inBackward(b.filled(result.getType(), 0)));
      cotangents.erase(intercepted);
    }
    return true;
  }

  /// A stand-in that counts as a cotangent, so that what is built from it stays in backward.
  Value inBackward(Value value) { return graph::DetachOp::create(b, value); }

  void eraseOwnBackward() {
    b.setInsertionPoint(results);
    for (OpOperand &result : results->getOpOperands())
      if (Value value = result.get(); flow.dependsOnCotangent(value))
        result.set(copies.contains(value) ? copies.lookup(value)
                                          : Value(b.filled(value.getType(), 0)));
    for (Operation *op : llvm::reverse(flow.ownBackward()))
      op->erase();
    for (auto intercept : llvm::make_early_inc_range(entry.getOps<graph::InterceptOp>()))
      IRRewriter(intercept).replaceOp(intercept, intercept.getInput());
    for (unsigned result = 0; result < entry.getNumResults(); ++result)
      entry.removeResultAttr(result, b.getStringAttr(reachesAttribute));
  }

  void seed(ArrayRef<int64_t> numbers) {
    auto types = llvm::map_to_vector(
        numbers, [&](int64_t number) { return results->getOperand(number).getType(); });
    b.setInsertionPoint(results);
    b.setLoc(results->getLoc());
    auto boundary = graph::BackwardOp::create(b, types, numbers);
    lastSorted = boundary;
    cotangents.clear();
    for (auto [number, cotangent] : llvm::zip_equal(numbers, boundary.getCotangents())) {
      linear.insert(cotangent);
      accumulate(results->getOperand(number), b.of(cotangent));
    }
  }

  void accumulate(Value value, Expr contribution) {
    if (Value earlier = cotangents.lookup(value))
      contribution = b.of(earlier) + contribution;
    cotangents[value] = contribution;
    if (auto op = value.getDefiningOp<graph::Differentiable>())
      pending[positions.at(op)] = op;
  }

  void pullBackAfter(int64_t position) {
    while (!pending.empty() && pending.rbegin()->first > position)
      pullBack(pending.extract(std::prev(pending.end())).mapped());
  }

  // Last operand first: that is usually a weight, whose gradient frees what it reads.
  void pullBack(graph::Differentiable op) {
    Value cotangent = cotangents.lookup(op->getResult(0));
    cotangents.erase(op->getResult(0));
    b.setLoc(op.getLoc());
    for (OpOperand &operand : llvm::reverse(op->getOpOperands()))
      if (unsigned number = operand.getOperandNumber();
          active.contains(operand.get()) && op.passesGradient(number))
        accumulate(operand.get(),
                   op.pullback(number, b.of(cotangent)).sumTo(shapeOf(operand.get())));
    moveNonlinearAfter(op);
  }

  /// Sorts the ops built since the last call: those that need no cotangent belong to forward.
  void moveNonlinearAfter(Operation *place) {
    Operation *built = lastSorted->getNextNode();
    while (built != results) {
      Operation *next = built->getNextNode();
      if (llvm::any_of(built->getOperands(), [&](Value x) { return linear.contains(x); })) {
        linear.insert_range(built->getResults());
        lastSorted = built;
      } else {
        built->moveAfter(place);
        place = built;
      }
      built = next;
    }
  }

  void saveCrossingValues() {
    StableValues stable(entry);
    Operation *boundary = *entry.getOps<graph::BackwardOp>().begin();
    DenseSet<Operation *> backward;
    for (Operation *op = boundary; op != results; op = op->getNextNode())
      backward.insert(op);
    DenseMap<Value, Value> saves;
    b.setInsertionPoint(boundary);
    for (Operation *op = boundary; op != results; op = op->getNextNode())
      for (OpOperand &operand : op->getOpOperands()) {
        Value value = operand.get();
        if (backward.contains(value.getDefiningOp()) || stable.contains(value))
          continue;
        Value &saved = saves[value];
        if (!saved)
          saved = graph::SaveOp::create(b, value.getLoc(), value);
        operand.set(saved);
      }
  }

  func::FuncOp entry;
  SymbolTable &symbols;
  Operation *results;
  graph::ExprBuilder b;
  GradientFlow flow;
  GradientSources sources;
  Operation *lastSorted = nullptr;
  DenseSet<Value> active;
  DenseSet<Value> linear;
  DenseMap<Value, Value> cotangents;
  DenseMap<Operation *, int64_t> positions;
  /// The ops with a cotangent to pull back, by position.
  std::map<int64_t, graph::Differentiable> pending;
  /// From the model's own backward to the latest copy of it.
  IRMapping copies;
};

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void transform() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (graph::entryKind(entry) == graph::EntryKind::Evaluate)
        continue;
      RewritePatternSet patterns(&getContext());
      addExpansionPattern(patterns, /*all=*/false);
      applyPatterns(entry, std::move(patterns));
      // With one read of each parameter, its uses add up to one gradient.
      mergeEqualValues(entry);
      if (failed(Backward(entry, symbols).build()))
        signalPassFailure();
    }
  }
};

} // namespace
} // namespace berth::autodiff
