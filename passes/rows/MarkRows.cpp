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

#include "dialects/graph/Formulas.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Rewriting.h"
#include "passes/rows/LiveRows.h"
#include "passes/simplify/Selection.h"

#define GEN_PASS_DEF_MARKROWS
#include "dialects/graph/Window.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::rows {
namespace {

using graph::Expr;

/// Of a layer with weights; 0 for any other op.
double flopsOf(Operation *op) {
  if (isa<graph::MatmulOp>(op))
    return graph::flopsOfProducts(shapeOf(op->getResult(0)), shapeOf(op->getOperand(0)).back());
  auto quantized = dyn_cast<graph::QuantizedGemmOp>(op);
  return quantized ? quantized.getRoutineCall().flops : 0;
}

class Marker {
public:
  explicit Marker(func::FuncOp entry)
      : entry(entry), live(entry), b(entry.getLoc(), entry.getContext()) {
    for (Operation &op : entry.front())
      if (live.worksOnRows(&op))
        admit(&op);
  }

  /// Moving rows about pays only beside large products.
  bool isWorthwhile(double fewestFlops) {
    constexpr double smallestShare = 0.05;
    double all = 0, inside = 0, products = 0;
    for (Operation &op : entry.front()) {
      double flops = flopsOf(&op);
      all +=
          graph::isConvolution(&op)
              ? graph::flopsOfProducts(shapeOf(op.getResult(0)),
                                       elementsOf(op.getOperand(1)) / shapeOf(op.getOperand(1))[0])
              : flops;
      inside += members.contains(&op) ? flops : 0;
      products += members.contains(&op) && flops > 0 ? 1 : 0;
    }
    return products > 0 && inside >= smallestShare * all && inside >= fewestFlops * products;
  }

  void fence() {
    // Making a mask moves ops, and so must come before the builder is placed.
    for (Operation *op : llvm::make_first_range(members))
      setOf(op);

    for (Operation *op : llvm::make_first_range(members)) {
      auto isOutside = [&](OpOperand &use) { return !isBeside(use.getOwner(), op); };
      auto uses = llvm::to_vector(
          llvm::make_pointer_range(llvm::make_filter_range(op->getUses(), isOutside)));
      b.setInsertionPointAfter(op);
      Value leaving = uses.empty()
                          ? Value()
                          : marked(op->getResult(0), op, live.of(op)->digits[0].stride, false);
      for (OpOperand *use : uses)
        use->set(leaving);
    }
    std::map<std::tuple<const void *, int64_t, int64_t>, Value> entering;
    for (auto &[op, widths] : members)
      for (auto [operand, width] : llvm::zip_equal(op->getOpOperands(), widths)) {
        if (!width || !isFloat(operand.get()) || graph::splatValue(operand.get()) ||
            isBeside(operand.get().getDefiningOp(), op))
          continue;
        b.setInsertionPoint(op);
        Value &known =
            entering[{operand.get().getAsOpaquePointer(), setOf(op).number, width->key()}];
        known = known ? known : marked(operand.get(), op, *width, true);
        operand.set(known);
      }
  }

  void hideDeadQueries() {
    for (auto op : entry.getOps<graph::AttentionOp>()) {
      const Live *rows = live.of(op);
      Shape queries = {shapeOf(op)[0], 1, shapeOf(op)[2], 1};
      Value mask = op.getMask();
      // With a mask of keys it makes tags, by which whole blocks are passed over.
      if (!rows || rows->digits != digitsOf(queries, shapeOf(op)) || !mask || isFloat(mask) ||
          rankOf(mask) < 2 || shapeOf(mask).take_back(2)[0] != 1)
        continue;
      Value asked = setOf(op).mask;
      graph::ExprBuilder at(op);
      op.getMaskMutable().assign(Value(at.of(mask) & at.of(asked).reshape(queries)));
    }
  }

private:
  struct Set {
    int64_t number = 0;
    /// [1, rows, 1]
    Value mask;
  };

  /// Something must bring the rows in: a float from outside, or another member.
  void admit(Operation *op) {
    Digit digit = live.of(op)->digits.front();
    auto through = simplify::Selection{.rows = digit.count, .width = digit.stride}.through(
        op, op->getNumOperands());
    SmallVector<std::optional<Size>, 3> widths;
    bool isFed = false;
    for (auto [operand, rows] : llvm::zip_first(op->getOperands(), *through)) {
      widths.push_back(rows ? std::optional(rows->width) : std::nullopt);
      isFed |= rows && ((isFloat(operand) && !graph::splatValue(operand)) ||
                        isBeside(operand.getDefiningOp(), op));
    }
    if (isFed)
      members[op] = widths;
  }

  bool isBeside(Operation *other, Operation *op) const {
    return members.contains(other) && live.of(other)->masks == live.of(op)->masks;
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
    b.setLoc(enters ? member->getLoc() : value.getLoc());
    Expr seen = b.of(value).reshape({elementsOf(value) / (rows * width), rows, width});
    return seen.make<graph::LiveRowsOp>(Value(seen), mask, number, enters).reshape(shapeOf(value));
  }

  func::FuncOp entry;
  LiveRows live;
  graph::ExprBuilder b;
  /// With the width of a row in each operand that has the rows.
  llvm::MapVector<Operation *, SmallVector<std::optional<Size>, 3>> members;
  std::map<std::vector<unsigned>, Set> sets;
};

struct MarkRows : impl::MarkRowsBase<MarkRows> {
  using MarkRowsBase::MarkRowsBase;

  void transform() override {
    // On a GPU such work leaves the graph, so each product must last longer than a launch.
    double fewestFlops = target == TargetKind::Cuda ? 0x1p33 : 0x1p24;
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (Marker marker(entry); marker.isWorthwhile(always ? 0 : fewestFlops)) {
        marker.fence();
        if (target == TargetKind::Cpu)
          marker.hideDeadQueries();
      }
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::rows
