// PushSlices: moves slices and gathers towards their producers, so that unused rows are never made.
//
//   %y = graph.matmul %x, %w           %row = graph.slice %x axis 0 from 0 to 1
//   %z = graph.slice %y axis 0    ->   %z = graph.matmul %row, %w
//            from 0 to 1
//
// Expects: indices guarded, so that checks still see every index; random numbers seeded, so that a
//   slice of them stops there and each element keeps its number.
// Ensures: an op shrinks only if its axis signature keeps those rows apart, and all its users want
//   the same rows or one range of them. Nothing is computed twice, but for repeated indices. A
//   product that stays whole is not sliced for a reduction, since no loop could then pass its rows.
// Method: a walk from the results finds the rows wanted of each value, and then each slice builds
//   the smaller ops behind it. A value shrinks along one axis in each round.

#define GEN_PASS_DEF_PUSHSLICES
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/simplify/Selection.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::Expr;

/// The rows that are wanted of a value. Without a selection, all are.
using Demand = std::optional<Selection>;
using Demands = SmallVector<Demand, 3>;

/// What `op` needs of each operand to make just `wanted`, or nothing if it mixes those rows.
std::optional<Demands> demandsFor(graph::HasAxes op, const Selection &wanted) {
  std::optional<Demands> demands = wanted.through(op, op->getNumOperands());
  if (!demands)
    return std::nullopt;
  demands->pop_back();
  // Gathering from a weight copies it, which must not take more than the result that it spares.
  for (auto [operand, part] : llvm::zip_equal(op->getOperands(), *demands))
    if (part && part->indices && !isa<graph::ViewLike>(*op) &&
        viewed(operand).getDefiningOp<graph::ReadOp>() &&
        (elementsOf(operand) / part->rows * part->count).highest() >
            maxElementsOf(op->getResult(0)))
      return std::nullopt;
  return demands;
}

class Round {
public:
  explicit Round(func::FuncOp entry) : b(entry.getLoc(), entry.getContext()) {
    do {
      demands.clear();
      shrunk.clear();
      roots.clear();
      for (Operation &op : llvm::reverse(entry.front()))
        analyze(&op);
    } while (pinReductionsOfProducts(entry));
  }

  bool shrinksAnything() const { return !shrunk.empty(); }

  /// Views and selections can trade places for ever; only other ops make progress.
  bool savesWork() const {
    return llvm::any_of(llvm::make_first_range(shrunk),
                        [](Operation *op) { return !isa<graph::ViewLike, graph::GatherOp>(op); });
  }

  void rewrite() {
    SmallVector<std::pair<Value, Value>> replacements;
    for (auto &[op, selection] : llvm::reverse(roots)) {
      if (!shrunk.contains(op->getOperand(0).getDefiningOp()))
        continue;
      // The indices may be known only here.
      b.setInsertionPoint(op);
      buildBehind(op);
      b.setLoc(op->getLoc());
      Value result = op->getResult(0);
      replacements.emplace_back(result,
                                rowsOf(op->getOperand(0), selection).reshape(shapeOf(result)));
    }
    // Last of all, since a selection names its indices by their old value.
    for (auto [old, replacement] : replacements)
      old.replaceAllUsesWith(replacement);
  }

private:
  struct Shrunk {
    Selection rows;
    Demands operands;
    /// Counts from the end of the entry.
    size_t place = 0;
    Value built = {};
  };

  void analyze(Operation *op) {
    Demands operands(op->getNumOperands());
    Demand wanted = op->getNumResults() == 1 ? demands.lookup(op->getResult(0)) : std::nullopt;
    auto hasAxes = dyn_cast_if_present<graph::HasAxes>(pinned.contains(op) ? nullptr : op);
    bool isEmpty = llvm::any_of(op->getOperands(), [](Value x) { return maxElementsOf(x) == 0; });
    if (auto needed = wanted && hasAxes && !isEmpty ? demandsFor(hasAxes, *wanted) : std::nullopt) {
      operands = *needed;
      shrunk.try_emplace(op, Shrunk{*wanted, operands, shrunk.size()});
    } else if (Demand taken = Selection::takenBy(op)) {
      operands.front() = taken;
      roots.emplace_back(op, *taken);
    }
    for (auto [operand, demand] : llvm::zip_equal(op->getOperands(), operands))
      if (auto [known, fresh] = demands.try_emplace(operand, demand); !fresh)
        known->second = known->second && demand ? known->second->unite(*demand) : std::nullopt;
  }

  /// Says whether it found any more.
  bool pinReductionsOfProducts(func::FuncOp entry) {
    size_t before = pinned.size();
    // The products that stay whole, and what follows from them element for element.
    DenseSet<Value> whole;
    for (Operation &op : entry.front()) {
      if (op.hasTrait<graph::Contraction>()) {
        if (!shrunk.contains(&op))
          whole.insert_range(op.getResults());
        continue;
      }
      for (Value operand : op.getOperands()) {
        if (!whole.contains(operand) || op.getNumResults() != 1)
          continue;
        if (elementsOf(operand) == elementsOf(op.getResult(0)))
          whole.insert(op.getResult(0));
        else if (!isa<graph::ViewLike>(op) && shrunk.contains(&op) &&
                 maxElementsOf(op.getResult(0)) < maxElementsOf(operand))
          pinned.insert(&op);
      }
    }
    return pinned.size() > before;
  }

  Expr rowsOf(Value value, const Selection &wanted) {
    auto found = shrunk.find(value.getDefiningOp());
    if (found == shrunk.end())
      return wanted.takeFrom(b.of(value));
    Expr rows = b.of(found->second.built);
    if (found->second.rows != wanted)
      rows = wanted.within(found->second.rows).takeFrom(rows);
    return rows.reshape(wanted.shapeIn(shapeOf(value)));
  }

  void buildBehind(Operation *root) {
    llvm::SetVector<Operation *> missing;
    for (SmallVector<Value> pending = {root->getOperand(0)}; !pending.empty();) {
      auto found = shrunk.find(pending.pop_back_val().getDefiningOp());
      if (found != shrunk.end() && !found->second.built && missing.insert(found->first))
        llvm::append_range(pending, found->first->getOperands());
    }
    SmallVector<Operation *, 0> ops = missing.takeVector();
    std::ranges::sort(ops, std::greater(), [&](Operation *op) { return shrunk.at(op).place; });
    for (Operation *op : ops)
      build(op, shrunk.find(op)->second);
  }

  void build(Operation *op, Shrunk &plan) {
    b.setLoc(op->getLoc());
    SmallVector<Value> operands;
    for (auto [operand, demand] : llvm::zip_equal(op->getOperands(), plan.operands))
      operands.push_back(demand ? Value(rowsOf(operand, *demand)) : operand);
    TensorType type = typeOf(op->getResult(0));
    plan.built =
        clone(b, op, type.clone(plan.rows.shapeIn(type.getShape())), operands)->getResult(0);
  }

  graph::ExprBuilder b;
  DenseMap<Value, Demand> demands;
  DenseMap<Operation *, Shrunk> shrunk;
  DenseSet<Operation *> pinned;
  /// The slices and gathers that ask for rows, last first.
  SmallVector<std::pair<Operation *, Selection>> roots;
};

struct PushSlices : impl::PushSlicesBase<PushSlices> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      eraseDeadOps(entry);
      // A round that only swaps two slices lets the next one try the other.
      for (int idle = 0; idle < 2;) {
        Round round(entry);
        if (!round.shrinksAnything())
          break;
        idle = round.savesWork() ? 0 : idle + 1;
        round.rewrite();
        applyPatterns(entry, RewritePatternSet(&getContext()));
        mergeEqualValues(entry);
      }
    }
  }
};

} // namespace
} // namespace berth::simplify
