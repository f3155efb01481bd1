// MarkRows: fences in the work that only some rows need, such as tokens that are not padding.
//
//   %logits = graph.matmul %h, %w            %in = graph.live_rows %h enters 0 by %labelled
//   %l = graph.cross_entropy ...       ->    ...
//                                            %out = graph.live_rows %l leaves 0 by %labelled
//
// Expects: slices pushed, and random numbers seeded.
// Ensures: the entry computes what it did. Inside a fence each op keeps rows apart, and nothing
//   outside needs the dead ones. Derivatives keep both facts, so skip-rows can act on them later,
//   within whatever loop the search has made. On the CPU, attention's mask also hides dead queries.
//   An entry is marked whole or not at all, since one fence's zeros are safe only up to the next.

#define GEN_PASS_DEF_MARKROWS
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/rows/Fences.h"

using namespace mlir;

namespace berth::rows {
namespace {

using graph::Expr;

/// The mean product of a fence must take this many, or what the fence itself costs would show. On a
/// GPU such work leaves the graph, so each product must last longer than a launch.
constexpr double fewestFlopsOnCpu = 0x1p24, fewestFlopsOnGpu = 0x1p33;

class Marker {
public:
  Marker(func::FuncOp entry, const LiveRows &live, const Fences &fences)
      : entry(entry), live(live), fences(fences), b(entry.getLoc(), entry.getContext()) {}

  void markFences() {
    for (Operation *op : llvm::make_first_range(fences.members()))
      markLeaving(op);
    for (const auto &[op, widths] : fences.members())
      for (auto [operand, width] : llvm::zip_equal(op->getOpOperands(), widths))
        if (width)
          markEntering(operand, *width);
  }

  /// The mask becomes tags, by which attention passes over whole blocks of queries.
  void hideDeadQueries() {
    for (auto op : collect<graph::AttentionOp>(entry)) {
      const Live *rows = live.of(op);
      Value mask = op.getMask();
      bool isOfKeys =
          !mask || (!isFloat(mask) && rankOf(mask) >= 2 && shapeOf(mask).end()[-2] == 1);
      if (!rows || rows->digits != digitsOf(positionsOf(op), shapeOf(op)) || !isOfKeys)
        continue;
      Value ofRows = setOf(op).mask;
      graph::ExprBuilder at(op);
      Expr asked = at.of(ofRows).reshape(positionsOf(op));
      Shape scores = {shapeOf(op)[0], 1, shapeOf(op)[2], shapeOf(op.getKey())[2]};
      op.getMaskMutable().assign(Value((mask ? at.of(mask) & asked : asked).broadcast(scores)));
    }
  }

private:
  struct Set {
    int64_t number = 0;
    /// [1, rows, 1]
    Value mask;
  };

  void markLeaving(Operation *op) {
    auto isOutside = [&](OpOperand &use) { return !fences.isBeside(use.getOwner(), op); };
    auto uses = llvm::to_vector(
        llvm::make_pointer_range(llvm::make_filter_range(op->getUses(), isOutside)));
    if (uses.empty())
      return;
    Value leaving = marked(op->getResult(0), op, live.of(op)->digits[0].stride, /*enters=*/false);
    for (OpOperand *use : uses)
      use->set(leaving);
  }

  /// Only floats have cotangents, which must leave again. Skip-rows gathers the rest by itself.
  void markEntering(OpOperand &operand, Size width) {
    Operation *op = operand.getOwner();
    Value value = operand.get();
    if (!isFloat(value) || graph::splatValue(value) || fences.isBeside(value.getDefiningOp(), op))
      return;
    Value &known = entering[{value.getAsOpaquePointer(), setOf(op).number, width.key()}];
    known = known ? known : marked(value, op, width, /*enters=*/true);
    operand.set(known);
  }

  /// A mask follows from the inputs alone, so it is made first of all.
  const Set &setOf(Operation *op) {
    auto [known, isNew] = sets.try_emplace(live.of(op)->masks);
    if (!isNew)
      return known->second;
    graph::ExprBuilder atEnd(entry.front().getTerminator());
    atEnd.setLoc(op->getLoc());
    Expr mask = live.build(known->first, atEnd);
    known->second = {std::ssize(sets) - 1, mask.reshape({1, elementsOf(mask), 1})};

    DenseSet<Operation *> needed = {known->second.mask.getDefiningOp()};
    SmallVector<Operation *> lastFirst;
    for (Operation &each : llvm::reverse(entry.front()))
      if (needed.contains(&each)) {
        lastFirst.push_back(&each);
        for (Value operand : each.getOperands())
          needed.insert(operand.getDefiningOp());
      }
    for (Operation *each : lastFirst)
      each->moveBefore(&entry.front(), entry.front().begin());
    return known->second;
  }

  Value marked(Value value, Operation *member, Size width, bool enters) {
    auto [number, mask] = setOf(member);
    Size rows = elementsOf(mask);
    b.setInsertionPoint(enters ? member : member->getNextNode());
    b.setLoc(enters ? member->getLoc() : value.getLoc());
    Expr seen = b.of(value).reshape({elementsOf(value) / (rows * width), rows, width});
    return seen.make<graph::LiveRowsOp>(Value(seen), mask, number, enters).reshape(shapeOf(value));
  }

  func::FuncOp entry;
  const LiveRows &live;
  const Fences &fences;
  graph::ExprBuilder b;
  std::map<AnyOf, Set> sets;
  /// By value, set and width.
  std::map<std::tuple<const void *, int64_t, int64_t>, Value> entering;
};

struct MarkRows : impl::MarkRowsBase<MarkRows> {
  using MarkRowsBase::MarkRowsBase;

  void transform() override {
    bool onCpu = target == TargetKind::Cpu;
    double fewestFlops = onCpu ? fewestFlopsOnCpu : fewestFlopsOnGpu;
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      LiveRows live(entry);
      if (Fences fences(entry, live); fences.areWorthwhile(always ? 0 : fewestFlops)) {
        Marker marker(entry, live, fences);
        marker.markFences();
        // On a GPU, tags take a workspace and skip no work.
        if (onCpu)
          marker.hideDeadQueries();
      }
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::rows
