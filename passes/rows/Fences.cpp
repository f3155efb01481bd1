#include "passes/rows/Fences.h"

#include "dialects/graph/Formulas.h"
#include "dialects/graph/Window.h"

using namespace mlir;

namespace berth::rows {

/// Below this share of the FLOPs, even a batch with no live row would gain too little to notice.
constexpr double smallestShare = 0.05;

/// Of a layer with weights; 0 for any other op.
static double flopsOf(Operation *op) {
  if (isa<graph::QuantizedGemmOp, graph::GroupedMatmulOp, graph::GroupedQuantizedOp>(op))
    return cast<graph::Routine>(op).getRoutineCall().flops;
  if (isa<graph::MatmulOp>(op))
    return graph::flopsOfProducts(shapeOf(op->getResult(0)), shapeOf(op->getOperand(0)).back());
  if (!graph::isConvolution(op))
    return 0;
  ArrayRef<Size> filters = shapeOf(op->getOperand(1));
  return graph::flopsOfProducts(shapeOf(op->getResult(0)), llvm::product_of(filters.drop_front()));
}

Fences::Fences(func::FuncOp entry, const LiveRows &live) : entry(entry), live(live) {
  for (Operation &op : entry.front())
    if (live.worksOnRows(&op))
      admit(&op);
  dropIdleFences();
}

bool Fences::isBeside(Operation *other, Operation *member) const {
  return inside.contains(other) && live.of(other)->masks == live.of(member)->masks;
}

bool Fences::areWorthwhile(double fewestFlops) const {
  double all = 0, fenced = 0, products = 0;
  for (Operation &op : func::FuncOp(entry).front()) {
    double flops = flopsOf(&op);
    all += flops;
    if (flops > 0 && inside.contains(&op)) {
      fenced += flops;
      products += 1;
    }
  }
  return products > 0 && fenced >= smallestShare * all && fenced >= fewestFlops * products;
}

/// Something must bring the rows in: a float from outside, or another member.
void Fences::admit(Operation *op) {
  Digit digit = live.of(op)->digits.front();
  simplify::Selection ofResult = {.rows = digit.count, .width = digit.stride};
  auto through = ofResult.through(op, op->getNumOperands());
  if (!through)
    return;
  Widths widths;
  bool isFed = false;
  for (auto [operand, rows] : llvm::zip_first(op->getOperands(), *through)) {
    widths.push_back(rows ? std::optional(rows->width) : std::nullopt);
    isFed |= rows && ((isFloat(operand) && !graph::splatValue(operand)) ||
                      isBeside(operand.getDefiningOp(), op));
  }
  if (isFed)
    inside[op] = widths;
}

void Fences::dropIdleFences() {
  DenseSet<Operation *> kept;
  auto keepFenceOf = [&](Operation *first) {
    for (SmallVector<Operation *> pending = {first}; !pending.empty();) {
      Operation *op = pending.pop_back_val();
      if (!isBeside(op, first) || !kept.insert(op).second)
        continue;
      llvm::append_range(pending, op->getUsers());
      for (Value operand : op->getOperands())
        pending.push_back(operand.getDefiningOp());
    }
  };
  // A fence that is kept late in one round may begin before ops that the round has passed.
  for (size_t before = -1; std::exchange(before, kept.size()) != kept.size();) {
    DenseSet<Operation *> mayHaveZeros;
    for (Operation &op : entry.front()) {
      bool readsZeros = llvm::any_of(
          op.getOperands(), [&](Value x) { return mayHaveZeros.contains(x.getDefiningOp()); });
      if (inside.contains(&op) && (flopsOf(&op) > 0 || (readsZeros && !toleratesZeros(&op))))
        keepFenceOf(&op);
      // Attention gives zeros for the queries that it is spared.
      if (live.of(&op) && (readsZeros || kept.contains(&op) || isa<graph::AttentionOp>(op)))
        mayHaveZeros.insert(&op);
    }
  }
  inside.remove_if([&](const auto &member) { return !kept.contains(member.first); });
}

} // namespace berth::rows
