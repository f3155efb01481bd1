// A minimum vertex cut between what cannot be redone and what backward reads, as in He and Yu's
// "Transcending Runtime-Memory Tradeoffs in Checkpointing by being Fusion Aware". Among equal cuts,
// the one that redoes least. Where a cut leaves too much to redo, that value may not be redone, and
// the cut is found again.

#include "passes/autodiff/SavedValues.h"

#include "dialects/graph/Formulas.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/PackedBits.h"
#include "passes/solvers/MinCut.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

/// Redoing a value may take this many values and read this many large tensors. Without a bound, a
/// long elementwise recurrence would be redone from its start at every step.
constexpr size_t maxRedoneValues = 96;
constexpr size_t maxRedoneReads = 4;
constexpr int maxCuts = 4;

bool isLargeBeside(Value value, Value other) {
  return 2 * maxElementsOf(value) > maxElementsOf(other);
}

class Cutter {
public:
  Cutter(func::FuncOp entry, const StableValues &stable) : entry(entry), stable(stable) {
    for (Operation &op : entry.front()) {
      if (isa<graph::BackwardOp>(op))
        break;
      if (isa<graph::Pointwise, graph::ViewLike>(op) && !comparesFloatTensors(&op))
        redoable.insert(op.getResult(0));
      if (isa<graph::Routine>(op))
        for (Value operand : op.getOperands())
          readByRoutines.insert(viewed(operand));
    }
    for (Value value : redoable)
      findBase(value);
  }

  SmallVector<Value> run() {
    for (int round = 1;; ++round) {
      llvm::SetVector<Value> kept = cut();
      DenseSet<Value> costly = keepCostlyValues(kept);
      longToRedo.insert_range(costly);
      if (costly.empty() || round == maxCuts)
        return kept.takeVector();
      redoable.remove_if([&](Value value) { return costly.contains(value); });
    }
  }

  KeptFor reasonToKeep(Value value) const {
    if (longToRedo.contains(value))
      return KeptFor::LongToRedo;
    if (redoable.contains(value))
      return KeptFor::SmallestCut;
    Operation *op = value.getDefiningOp();
    return op && comparesFloatTensors(op) ? KeptFor::Comparison : KeptFor::NotPointwise;
  }

private:
  /// Notes the one large tensor that `value` follows from, if forward need not store `value`.
  void findBase(Value value) {
    llvm::SmallSetVector<Value, 2> large;
    for (Value operand : value.getDefiningOp()->getOperands())
      if (isLargeBeside(operand, value) && !stable.contains(operand) && !light.contains(operand))
        large.insert(bases.lookup_or(operand, operand));
    auto repeats = [&](Operation *user) {
      return isa<graph::Pointwise>(user) &&
             maxElementsOf(user->getResult(0)) > maxElementsOf(value);
    };
    if (large.empty())
      light.insert(value);
    else if (large.size() == 1 && !readByRoutines.contains(value) &&
             llvm::none_of(value.getUsers(), repeats))
      bases[value] = large.front();
  }

  /// In sixteenths of a bit, with booleans as pack-booleans will store them. Saving exp(x) where x
  /// would do makes forward write and hold both, which is worse than saving x and a few statistics.
  /// A view costs a little more than what it looks at, as saving it copies.
  int64_t savingCost(Value value) const {
    if (isa<BlockArgument>(value))
      return 0;
    int64_t bits = isWorthPacking(value) ? maxElementsOf(value) : 8 * bytesOf(value);
    return bits * (bases.contains(value) ? 17 : 16) +
           (value.getDefiningOp<graph::ViewLike>() ? 1 : 0);
  }

  llvm::SetVector<Value> readByBackward() {
    llvm::SetVector<Value> values;
    for (auto save : entry.getOps<graph::SaveOp>())
      values.insert(save.getInput());
    return values;
  }

  llvm::SetVector<Value> cut() {
    llvm::SetVector<Value> values = readByBackward();
    size_t sinks = values.size();
    for (size_t next = 0; next < values.size(); ++next)
      if (Value value = values[next]; redoable.contains(value))
        values.insert_range(value.getDefiningOp()->getOperands());

    DenseMap<Value, unsigned> numbers;
    for (auto [number, value] : llvm::enumerate(values))
      numbers[value] = number;
    std::vector<solvers::CutNode> nodes;
    for (auto [number, value] : llvm::enumerate(values)) {
      bool isSource = !redoable.contains(value) && !stable.contains(value);
      nodes.push_back({savingCost(value), isSource, number < sinks, {}});
      if (redoable.contains(value))
        for (Value operand : value.getDefiningOp()->getOperands())
          nodes.back().inputs.push_back(numbers.at(operand));
    }
    llvm::SetVector<Value> kept;
    for (unsigned node : solvers::minimumVertexCut(nodes))
      kept.insert(values[node]);
    return kept;
  }

  /// Adds to `kept` the values that would take too much to redo from it, and returns them.
  DenseSet<Value> keepCostlyValues(llvm::SetVector<Value> &kept) {
    auto isRedone = [&](Value value) { return redoable.contains(value) && !kept.contains(value); };
    llvm::SetVector<Value> needed = readByBackward();
    for (size_t next = 0; next < needed.size(); ++next)
      if (Value value = needed[next]; isRedone(value))
        needed.insert_range(value.getDefiningOp()->getOperands());

    DenseSet<Value> costly;
    for (Value value : redoable) {
      if (!needed.contains(value) || !isRedone(value) || value.getDefiningOp<graph::ViewLike>())
        continue;
      llvm::SmallSetVector<Value, 16> cone;
      cone.insert(value);
      size_t reads = 0;
      for (size_t next = 0; next < cone.size() && cone.size() <= maxRedoneValues; ++next) {
        if (Value part = cone[next]; isRedone(part))
          cone.insert_range(part.getDefiningOp()->getOperands());
        else if (!stable.contains(part) && isLargeBeside(part, value))
          ++reads;
      }
      if (cone.size() > maxRedoneValues || reads > maxRedoneReads) {
        kept.insert(value);
        costly.insert(value);
      }
    }
    return costly;
  }

  func::FuncOp entry;
  const StableValues &stable;
  /// In forward's order.
  llvm::SetVector<Value> redoable;
  DenseSet<Value> readByRoutines;
  /// Values made from small tensors and weights alone, such as a dropout mask.
  DenseSet<Value> light;
  DenseMap<Value, Value> bases;
  DenseSet<Value> longToRedo;
};

} // namespace

bool comparesFloatTensors(Operation *op) {
  return op->getNumOperands() == 2 && op->getNumResults() == 1 &&
         getElementTypeOrSelf(op->getResult(0)).isInteger(1) &&
         llvm::all_of(op->getOperands(),
                      [](Value x) { return isFloat(x) && !graph::splatValue(viewed(x)); });
}

SmallVector<Value> chooseSavedValues(func::FuncOp entry, const StableValues &stable) {
  return Cutter(entry, stable).run();
}

DenseMap<Value, KeptFor> explainSavedValues(func::FuncOp entry, const StableValues &stable) {
  Cutter cutter(entry, stable);
  DenseMap<Value, KeptFor> reasons;
  for (Value value : cutter.run())
    reasons[value] = cutter.reasonToKeep(value);
  return reasons;
}

} // namespace berth::autodiff
