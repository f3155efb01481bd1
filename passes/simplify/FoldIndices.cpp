// FoldIndices: does the index arithmetic that depends on no input, and drops idle checks.
//
// Expects: indices guarded, and equal values merged.
// Ensures: lookups, running sums and reductions of known integers are closed forms or literals; a
//   lookup at evenly spaced known indices is a slice; no check remains that is shown not to fail.
//   Other elementwise arithmetic stays, since it takes no memory and a literal would.

#define GEN_PASS_DEF_FOLDINDICES
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/simplify/ElementRanges.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <set>

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::Expr;

/// A tensor's elements in row-major order. They wrap, as a kernel's integers do.
using Table = SmallVector<APInt>;
constexpr int64_t largestTable = 1 << 18;

std::optional<Table> tabulate(Value tensor) {
  if (typeOf(tensor).varies() || maxElementsOf(tensor) == 0 || maxElementsOf(tensor) > largestTable)
    return std::nullopt;
  ElementRanges ranges(tensor);
  SmallVector<int64_t> strides = computeStrides(boundsOf(tensor));
  Table table;
  for (int64_t place = 0; place < maxElementsOf(tensor); ++place) {
    std::optional<APInt> element = ranges.at(delinearize(place, strides));
    if (!element)
      return std::nullopt;
    table.push_back(*element);
  }
  return table;
}

Table runningSums(Table table, ArrayRef<int64_t> shape, int64_t axis) {
  int64_t stride = computeStrides(shape)[axis];
  for (int64_t place = 0; place < std::ssize(table); ++place)
    if (place / stride % shape[axis] != 0)
      table[place] += table[place - stride];
  return table;
}

APInt combine(StringRef combiner, const APInt &x, const APInt &y) {
  if (combiner == "sum")
    return x + y;
  if (combiner == "product")
    return x * y;
  return combiner == "max" ? llvm::APIntOps::smax(x, y) : llvm::APIntOps::smin(x, y);
}

Table reduce(const Table &table, graph::Reduction op) {
  Integers kept(boundsOf(op->getOperand(0)));
  SmallVector<int64_t> strides = computeStrides(kept);
  for (int64_t axis : op.getAxes())
    kept[axis] = 1;
  SmallVector<int64_t> keptStrides = computeStrides(kept);
  for (int64_t axis : op.getAxes())
    keptStrides[axis] = 0;
  // Row-major order meets each result's first element before that of the next.
  Table results;
  for (auto [place, element] : llvm::enumerate(table)) {
    int64_t target = linearize(delinearize(static_cast<int64_t>(place), strides), keptStrides);
    if (target == std::ssize(results))
      results.push_back(element);
    else
      results[target] = combine(op.getCombiner(), results[target], element);
  }
  return results;
}

/// By how much the elements grow along each axis, if that is the same everywhere.
std::optional<Table> slopesOf(const Table &table, ArrayRef<int64_t> shape) {
  Table slopes;
  for (auto [size, stride] : llvm::zip_equal(shape, computeStrides(shape))) {
    slopes.push_back(table[size > 1 ? stride : 0] - table.front());
    for (int64_t place = 0; place < std::ssize(table); ++place)
      if (place / stride % size != 0 && table[place] - table[place - stride] != slopes.back())
        return std::nullopt;
  }
  return slopes;
}

Expr literal(Expr like, ArrayRef<APInt> elements, ArrayRef<Size> shape) {
  return like.make<graph::ConstantOp>(DenseElementsAttr::get(like.type().clone(shape), elements));
}

/// `table` as arithmetic on positions, or null.
Value closedForm(Expr like, const Table &table) {
  if (llvm::all_equal(table))
    return literal(like, table.front(), like.shape());
  std::optional<Table> slopes = slopesOf(table, boundsOf(like));
  if (!slopes || !like.type().getElementType().isInteger(64))
    return {};
  Expr sum = literal(like, table.front(), {});
  for (int64_t axis = 0; axis < like.rank(); ++axis)
    if (!(*slopes)[axis].isZero())
      sum = sum + like.positions(axis) * literal(like, (*slopes)[axis], {});
  return sum.broadcast(like.shape());
}

Value asSlice(graph::GatherOp op, graph::ExprBuilder &b) {
  int64_t axis = op.getAxis();
  int64_t count = maxElementsOf(op.getIndices());
  std::optional<Table> indices;
  if (count == shapeOf(op.getIndices())[axis])
    indices = tabulate(op.getIndices());
  std::optional<Table> slopes = indices ? slopesOf(*indices, count) : std::nullopt;
  if (!slopes || llvm::any_of(*indices, [&](const APInt &index) {
        return index.uge(shapeOf(op.getInput())[axis].lowest());
      }))
    return {};
  int64_t step = count == 1 ? 1 : slopes->front().getSExtValue();
  if (step < 1)
    return {};
  return b.of(op.getInput())
      .slice(axis, indices->front().getSExtValue(), indices->back().getSExtValue() + 1, step);
}

/// Something simpler than `op`'s result in the shape of `result`, or null.
Value fold(Operation *op, Expr result) {
  if (isa<graph::Pointwise>(op)) {
    // Whatever makes an integer from floats is not index arithmetic.
    if (llvm::any_of(op->getOperands(), isFloat))
      return {};
    if (std::optional<APInt> same = ElementRanges(result).overall().getConstantValue())
      return literal(result, *same, result.shape());
    std::optional<Table> table = isa<graph::Indexing>(op) ? tabulate(result) : std::nullopt;
    return table ? closedForm(result, *table) : Value();
  }
  if (!isa<graph::CumsumOp, graph::Reduction>(op))
    return {};
  std::optional<Table> table = tabulate(op->getOperand(0));
  if (!table)
    return {};
  if (auto cumsum = dyn_cast<graph::CumsumOp>(op))
    table = runningSums(std::move(*table), cumsum.getType().getBounds(), cumsum.getAxis());
  else
    table = reduce(*table, cast<graph::Reduction>(op));
  Value closed = closedForm(result, *table);
  return closed ? closed : Value(literal(result, *table, result.shape()));
}

void foldValues(func::FuncOp entry) {
  for (Operation &op : entry.front()) {
    if (op.getNumResults() != 1 || op.use_empty() || maxElementsOf(op.getResult(0)) == 0)
      continue;
    graph::ExprBuilder b(&op);
    // Indexing flattens its result, which hides how the elements follow from their positions.
    Value result = op.getResult(0);
    while (result.hasOneUse() && isa<graph::ReshapeOp>(*result.user_begin()))
      result = result.user_begin()->getResult(0);
    if (Value folded = isFloat(result) ? Value() : fold(&op, b.of(result)))
      result.replaceAllUsesWith(folded);
    else if (auto gather = dyn_cast<graph::GatherOp>(op))
      if (Value slice = asSlice(gather, b))
        gather.replaceAllUsesWith(slice);
  }
}

void dropIdleChecks(func::FuncOp entry) {
  // A check is cheap to run, so a long proof would not repay its time.
  constexpr int64_t maxWork = 1 << 18;
  ElementRanges::Assumptions checked;
  std::set<std::tuple<const void *, int64_t, int64_t, std::optional<int64_t>>> made;
  for (auto check : llvm::make_early_inc_range(entry.getOps<graph::CheckIndexOp>())) {
    Value indices = reshaped(check.getIndices());
    Size lower = check.getLower();
    Size upper = check.getUpper();
    std::optional<int64_t> allowed = check.getAllowed();
    auto passes = [&](ElementRanges::Box, const ConstantIntRanges &range) {
      return (range.smin().sge(lower.highest()) && range.smax().slt(upper.lowest())) ||
             (range.smin() == range.smax() && range.smin().getSExtValue() == allowed);
    };
    if (maxElementsOf(indices) == 0 ||
        !made.emplace(indices.getAsOpaquePointer(), lower.key(), upper.key(), allowed).second ||
        ElementRanges(indices, shapeOf(indices), checked).everywhere(passes, maxWork))
      check.erase();
    else if (!allowed && lower.lowest() < upper.highest())
      checked[indices] = {lower.lowest(), upper.highest() - 1};
  }
}

struct FoldIndices : impl::FoldIndicesBase<FoldIndices> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      foldValues(entry);
      dropIdleChecks(entry);
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::simplify
