// PruneSaved: saves the fewest bytes from which backward can cheaply redo what it reads.
//
// Expects: differentiated entries. It does best with layers expanded, as it sees into no composite.
// Ensures: no save is dead; no matmul, attention, reduction or comparison of two float tensors is
//   redone.
// Method: SavedValues chooses what is kept; the rest is copied to just before each use. It
//   minimizes what is saved, not the peak.
// Order: CSE must not follow; it would merge the copies back.

#define GEN_PASS_DEF_PRUNESAVED
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/Phases.h"
#include "passes/autodiff/SavedValues.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

class SavePlanner {
public:
  SavePlanner(func::FuncOp entry, graph::BackwardOp boundary)
      : entry(entry), boundary(boundary), stable(entry), b(boundary) {}

  void run() {
    for (Value value : chooseSavedValues(entry, stable)) {
      b.setInsertionPointAfterValue(value);
      b.setLoc(value.getLoc());
      saves[value] = graph::SaveOp::create(b, value);
    }
    for (Operation *op = boundary; op; op = op->getNextNode()) {
      b.setInsertionPoint(op);
      for (OpOperand &operand : op->getOpOperands())
        if (auto save = operand.get().getDefiningOp<graph::SaveOp>())
          operand.set(redo(save.getInput()));
      // Redoing again after a routine is cheaper than holding the value while it runs.
      if (isa<graph::Routine, graph::BackwardOp>(op))
        redone.clear();
    }
  }

private:
  /// `value`, as backward can have it at the builder's place.
  Value redo(Value value) {
    if (stable.contains(value))
      return value;
    if (Value known = redone.lookup(value))
      return known;
    Value copy = saves.lookup(value);
    if (!copy) {
      Operation *op = value.getDefiningOp();
      auto operands = llvm::map_to_vector(op->getOperands(), [&](Value x) { return redo(x); });
      copy = clone(b, op, op->getResultTypes(), operands)->getResult(0);
    }
    return redone[value] = copy;
  }

  func::FuncOp entry;
  graph::BackwardOp boundary;
  StableValues stable;
  graph::ExprBuilder b;
  DenseMap<Value, Value> saves;
  DenseMap<Value, Value> redone;
};

struct PruneSaved : impl::PruneSavedBase<PruneSaved> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      auto boundaries = entry.getOps<graph::BackwardOp>();
      if (boundaries.empty())
        continue;
      eraseDeadOps(entry);
      SavePlanner(entry, *boundaries.begin()).run();
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::autodiff
