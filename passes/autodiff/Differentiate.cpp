// Differentiate: appends reverse-mode backward to each entry that trains.
//
//   %y = graph.mul %x, %w              %y = graph.mul %x, %w
//   return %y                  ->      %kept = graph.save %x
//                                      %g = graph.backward of [0]
//                                      %dw = graph.mul %g, %kept
//                                      graph.gradient @w, %dw
//
// Ensures: a graph.gradient for each parameter, frozen or not, and each graph.wrt argument that a
//   result depends on. Every op after graph.backward is linear in a cotangent; what a derivative
//   needs besides is computed in forward, and crosses through a graph.save. A split entry has
//   one backward after another, each for a set of its results, and they share the saves.
// Method: a missing cotangent is a symbolic zero, so no work is built for it. Dividing the work by
//   whether it depends on a cotangent follows JAX (Radul et al., "You Only Linearize Once").

#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/Phases.h"
#include "passes/autodiff/ResultSets.h"

#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace berth {
#define GEN_PASS_DEF_DIFFERENTIATE
#include "passes/Passes.h.inc"

namespace {

using graph::Expr;

class Backward {
public:
  Backward(func::FuncOp entry, SymbolTable &symbols)
      : entry(entry), results(entry.front().getTerminator()), b(results) {
    findActive(symbols);
  }

  void build() {
    auto forward = llvm::to_vector(llvm::make_pointer_range(entry.front().without_terminator()));
    SmallVector<Shape> sets = {Shape{0}};
    if (isSplit())
      sets = chooseResultSets(entry, {llvm::from_range, llvm::make_first_range(sources)});
    if (sets.empty())
      return;
    for (const Shape &numbers : sets)
      buildFor(numbers, forward);
    mergeEqualValues(entry);
    saveCrossingValues();
  }

private:
  bool isSplit() const { return graph::entryKind(entry) == graph::EntryKind::Split; }

  void buildFor(ArrayRef<int64_t> numbers, ArrayRef<Operation *> forward) {
    seed(numbers);
    for (Operation *op : llvm::reverse(forward))
      if (auto differentiable = dyn_cast<graph::Differentiable>(op))
        pullBack(differentiable);
    for (auto &[source, name] : sources)
      if (Value gradient = cotangents.lookup(source)) {
        b.setInsertionPoint(results);
        if (linear.contains(gradient))
          b.setInsertionPointAfterValue(gradient);
        graph::GradientOp::create(b, source.getLoc(), name, gradient);
      }
  }

  /// A value is active if it is a float that depends on a parameter or a graph.wrt argument. In a
  /// split entry frozen ones do not count: a result that only they reach must get no backward.
  void findActive(SymbolTable &symbols) {
    for (BlockArgument argument : entry.getArguments())
      if (entry.getArgAttr(argument.getArgNumber(), graph::wrtAttribute))
        sources[argument] = b.getI64IntegerAttr(argument.getArgNumber());
    for (auto read : entry.getOps<graph::ReadOp>())
      if (auto parameter = symbols.lookup<graph::ParameterOp>(read.getState()))
        if (isFloat(read) && !(isSplit() && parameter.getTraining() == graph::Training::frozen))
          sources[read] = read.getStateAttr();
    active.insert_range(llvm::make_first_range(sources));
    for (auto op : entry.getOps<graph::Differentiable>())
      if (isFloat(op->getResult(0)) &&
          llvm::any_of(op->getOperands(), [&](Value operand) { return active.contains(operand); }))
        active.insert(op->getResult(0));
  }

  void seed(ArrayRef<int64_t> numbers) {
    auto types = llvm::map_to_vector(
        numbers, [&](int64_t number) { return results->getOperand(number).getType(); });
    b.setInsertionPoint(results);
    b.setLoc(results->getLoc());
    auto turn = graph::BackwardOp::create(b, types, numbers);
    lastSorted = turn;
    cotangents.clear();
    for (auto [number, cotangent] : llvm::zip_equal(numbers, turn.getCotangents())) {
      linear.insert(cotangent);
      accumulate(results->getOperand(number), b.of(cotangent));
    }
  }

  void accumulate(Value value, Expr contribution) {
    if (Value earlier = cotangents.lookup(value))
      contribution = b.of(earlier) + contribution;
    cotangents[value] = contribution;
  }

  // Last operand first: that is usually a weight, whose gradient frees what it reads.
  void pullBack(graph::Differentiable op) {
    Value cotangent = cotangents.lookup(op->getResult(0));
    if (!cotangent)
      return;
    b.setLoc(op.getLoc());
    for (OpOperand &operand : llvm::reverse(op->getOpOperands())) {
      if (!active.contains(operand.get()))
        continue;
      Expr contribution = op.pullback(operand.getOperandNumber(), b.of(cotangent));
      if (!contribution.isNull())
        accumulate(operand.get(), contribution.sumTo(shapeOf(operand.get())));
    }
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
    Operation *turn = *entry.getOps<graph::BackwardOp>().begin();
    DenseSet<Operation *> backward;
    for (Operation *op = turn; op != results; op = op->getNextNode())
      backward.insert(op);
    DenseMap<Value, Value> saves;
    b.setInsertionPoint(turn);
    for (Operation *op = turn; op != results; op = op->getNextNode())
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
  Operation *results;
  graph::ExprBuilder b;
  Operation *lastSorted = nullptr;
  llvm::MapVector<Value, Attribute> sources;
  DenseSet<Value> active;
  DenseSet<Value> linear;
  DenseMap<Value, Value> cotangents;
};

struct Differentiate : impl::DifferentiateBase<Differentiate> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (graph::entryKind(entry) == graph::EntryKind::Evaluate)
        continue;
      RewritePatternSet patterns(&getContext());
      addExpansionPattern(patterns, /*all=*/false);
      applyPatterns(entry, std::move(patterns));
      // With one read of each parameter, its uses add up to one gradient.
      mergeEqualValues(entry);
      Backward(entry, symbols).build();
    }
  }
};

} // namespace
} // namespace berth
