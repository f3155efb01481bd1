// Some values must be stored: what routines read and write, reductions, copies, saves and what
// loops carry. Any other is stored only if computing it where it is used would hold more memory or
// repeat costly work.

#include "passes/kernels/Storage.h"

#include "dialects/plan/PlanOps.h"
#include "passes/Rewriting.h"

using namespace mlir;

namespace berth::kernels {

void forEachUseThroughViews(Value value, function_ref<void(OpOperand &)> visit) {
  for (OpOperand &use : value.getUses()) {
    if (isa<graph::ViewLike>(use.getOwner()))
      forEachUseThroughViews(use.getOwner()->getResult(0), visit);
    else
      visit(use);
  }
}

bool separatesKernels(Operation *op) {
  return isa<graph::Routine, plan::BoundaryOp, plan::LoopOp>(op) ||
         op->hasTrait<OpTrait::IsTerminator>() ||
         (isa<plan::ReadOp>(op) && op->hasAttr(plan::pieceAttribute));
}

namespace {

/// In vector instructions for each element: an exponential is costly, a division is not.
constexpr int64_t costlyWork = 12;
/// Bounds on one value's formula, which keep kernels small enough to compile and to vectorize.
constexpr int64_t maxWork = 256;
constexpr size_t maxReads = 12;
constexpr int64_t maxInstances = 4;

/// All that goes into an element of a value, back to the values that are stored.
struct Formula {
  llvm::SmallSetVector<Operation *, 8> ops;
  llvm::SmallSetVector<Value, 4> reads;
  /// At how many positions an op may be evaluated, as when `x[1:] + x[:-1]` reads `x`.
  int64_t instances = 1;

  int64_t work() const {
    int64_t total = 0;
    for (Operation *op : ops)
      total += cast<graph::Pointwise>(op).getElementCost();
    return total;
  }
};

/// How a value is used. Stretches are the runs of ops between routines, counted from 0.
struct Demand {
  int64_t firstStretch = std::numeric_limits<int64_t>::max();
  int64_t lastStretch = 0;
  /// Whether some element is needed for more than one element of a user.
  bool repeated = false;
};

class OptionalStores {
public:
  OptionalStores(plan::EntryOp entry, Storage &storage) : entry(entry), storage(storage) {
    int64_t stretch = 0;
    entry.walk<WalkOrder::PreOrder>([&](Operation *op) {
      stretches[op] = stretch;
      stretch += separatesKernels(op) ? 1 : 0;
    });
  }

  void choose() {
    entry.walk([&](graph::Pointwise op) {
      Value value = op->getResult(0);
      if (storage.contains(value))
        return;
      Formula formula = formulaOf(op);
      if (isWorthStoring(value, formula))
        storage.add(value);
      else
        formulas[value] = std::move(formula);
    });
  }

private:
  Formula formulaOf(Operation *op) {
    Formula formula;
    formula.ops.insert(op);
    for (Value operand : op->getOperands()) {
      Value source = viewed(operand);
      if (storage.contains(source)) {
        formula.reads.insert(source);
      } else if (auto inner = formulas.find(source); inner != formulas.end()) {
        formula.ops.insert_range(inner->second.ops);
        formula.reads.insert_range(inner->second.reads);
        formula.instances = std::max(formula.instances, inner->second.instances);
      }
    }
    formula.instances *= positionsReadAt(op->getResult(0));
    return formula;
  }

  /// Elementwise users and reductions all read a value where they stand, and a loop's pieces where
  /// it stands; others may not.
  static int64_t positionsReadAt(Value value) {
    auto staysPut = [](Operation *op) {
      return op->hasTrait<graph::Broadcasting>() || isa<graph::Reduction, graph::PieceOp>(op);
    };
    return llvm::count_if(value.getUsers(), std::not_fn(staysPut)) +
           (llvm::any_of(value.getUsers(), staysPut) ? 1 : 0);
  }

  Demand demandFor(Value value) {
    auto [known, fresh] = demands.try_emplace(value);
    Demand &demand = known->second;
    if (fresh)
      forEachUseThroughViews(value, [&](OpOperand &use) {
        Operation *user = use.getOwner();
        // What a loop reads from outside is in demand until it ends, and in each of its iterations.
        Operation *outermost = value.getParentBlock()->findAncestorOpInBlock(*user);
        bool inLoop = outermost != user;
        Operation *end = inLoop ? &cast<plan::LoopOp>(outermost).getBody()->back() : user;
        demand.firstStretch = std::min(demand.firstStretch, stretches.at(end));
        demand.lastStretch = std::max(demand.lastStretch, stretches.at(end));
        Value walked = isa<graph::Pointwise>(user) ? user->getResult(0) : use.get();
        demand.repeated |=
            maxElementsOf(walked) > maxElementsOf(value) || (inLoop && !isa<graph::PieceOp>(user));
      });
    return demand;
  }

  bool isWorthStoring(Value value, const Formula &formula) {
    int64_t work = formula.work();
    Demand demand = demandFor(value);
    if (work > maxWork || std::ssize(formula.ops) > maxWork || formula.reads.size() > maxReads ||
        formula.instances > maxInstances || (work >= costlyWork && demand.repeated))
      return true;
    if (demand.lastStretch == stretches.at(value.getDefiningOp()))
      return false;

    // What would outlive its own last use, only so that this value can be computed late.
    int64_t held = 0;
    for (Value read : formula.reads)
      if (!read.getDefiningOp<plan::ReadOp>() && demandFor(read).lastStretch < demand.lastStretch)
        held += bytesOf(read);
    bool computedAgain = demand.firstStretch != demand.lastStretch && work >= costlyWork;
    return computedAgain ? held >= bytesOf(value) : held > bytesOf(value);
  }

  plan::EntryOp entry;
  Storage &storage;
  DenseMap<Operation *, int64_t> stretches;
  DenseMap<Value, Formula> formulas;
  DenseMap<Value, Demand> demands;
};

/// What a loop carries lies row-major. Each copy stands by its source, so that the two can fuse.
void copyCarriedValues(plan::EntryOp entry) {
  entry.walk([](Operation *op) {
    if (!isa<plan::LoopOp, plan::YieldOp>(op))
      return;
    for (OpOperand &carried : op->getOpOperands()) {
      OpBuilder b(op);
      if (isa<plan::YieldOp>(op) && carried.get().getParentBlock() == op->getBlock())
        b.setInsertionPointAfterValue(carried.get());
      carried.set(graph::CopyOp::create(b, carried.get().getLoc(), carried.get()));
    }
  });
}

/// Kernels are built by a recursion through views, whose depth this bounds.
void breakChainsOfViews(plan::EntryOp entry) {
  constexpr int64_t maxViews = 64;
  DenseMap<Value, int64_t> depths;
  entry.walk([&](graph::ViewLike view) {
    OpOperand &source = view->getOpOperand(0);
    if (depths.lookup(source.get()) == maxViews) {
      OpBuilder b(view);
      source.set(graph::CopyOp::create(b, view.getLoc(), source.get()));
    }
    int64_t depth = depths.lookup(source.get()) + 1;
    depths[view->getResult(0)] = depth;
  });
}

} // namespace

void Storage::dissolveSaves(plan::EntryOp entry) {
  entry.walk([&](graph::SaveOp save) {
    Value kept = save.getInput();
    Value whole = viewed(kept);
    if (maxElementsOf(kept) < maxElementsOf(whole) && !whole.getDefiningOp<plan::ReadOp>()) {
      OpBuilder b(save);
      kept = whole = graph::CopyOp::create(b, save.getLoc(), kept);
    }
    if (!whole.getDefiningOp<graph::ConstantOp>())
      add(whole);
    save.replaceAllUsesWith(kept);
    save.erase();
  });
}

Storage::Storage(plan::EntryOp entry) {
  dissolveSaves(entry);
  copyCarriedValues(entry);
  breakChainsOfViews(entry);
  entry.walk([&](Operation *op) {
    if (isa<plan::ReadOp, plan::LoopOp, graph::Routine, graph::Reduction, graph::CopyOp>(op))
      for (Value result : op->getResults())
        add(result);
    if (auto loop = dyn_cast<plan::LoopOp>(op))
      for (Value carried : loop.getBody()->getArguments())
        add(carried);
    if (isa<graph::Routine>(op))
      for (Value operand : op->getOperands())
        if (Value source = viewed(operand); !source.getDefiningOp<graph::ConstantOp>())
          add(source);
  });
  OptionalStores(entry, *this).choose();
}

} // namespace berth::kernels
