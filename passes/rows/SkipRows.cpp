// SkipRows: runs the work that mark-rows fenced in on its live rows alone.
//
// Expects: bound entries, with any loop over the whole step formed, and no other.
// Ensures: no graph.live_rows remains. Rows are gathered where they enter, and spread among zeros
//   where they leave; between, their count is a size that each call, or each piece of it, computes.
//   If a loop cuts through a fence, the entry computes all its rows instead.
// Method: whatever reads gathered rows, forward or backward, is rebuilt for them. A sum over rows
//   loses nothing, since a dead row's cotangent is zero.

#define GEN_PASS_DEF_SKIPROWS
#include "dialects/graph/Formulas.h"
#include "dialects/graph/GraphOps.h"
#include "dialects/graph/Layers.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/simplify/Selection.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

#include <map>

using namespace mlir;

namespace berth::rows {
namespace {

using graph::Expr;
using graph::LiveRowsOp;
using simplify::Selection;

class Skipper {
public:
  /// Whether every op that would meet gathered rows can take them.
  bool analyze(plan::EntryOp entry) {
    return !entry
                .walk([&](Operation *op) {
                  return admit(op) ? WalkResult::advance() : WalkResult::interrupt();
                })
                .wasInterrupted();
  }

  void rewrite() {
    for (auto &[op, member] : members) {
      graph::ExprBuilder b(op);
      Set &set = sets[member.set];
      auto marker = dyn_cast<LiveRowsOp>(op);
      if (!set.mask)
        count(set, b.of(marker.getMask()));
      if (!marker)
        rebuild(op, member, b);
      else if (marker.getEnters())
        gathered[marker] = rowsOf(marker.getInput(), set.selection(shapeOf(marker).back()), b);
      else
        marker.replaceAllUsesWith(Value(spread(b.of(gathered.at(marker.getInput())), set)));
    }
    for (Operation *op : llvm::reverse(llvm::make_first_range(members)))
      op->erase();
  }

private:
  /// The rows of one mask, in one block.
  struct Set {
    Size rows;
    Size count = {};
    Value mask = {}, positions = {}, ranks = {};

    Selection selection(Size width) const {
      return {.rows = rows, .width = width, .count = count, .indices = positions};
    }
  };
  struct Rows {
    size_t set = 0;
    Size width;
  };
  struct Member {
    size_t set = 0;
    /// For each operand and then each result that has the rows.
    SmallVector<std::optional<Size>, 4> widths = {};
  };

  bool admit(Operation *op) {
    auto isRows = [&](Value x) { return rowsIn.contains(x); };
    if (isa<plan::BoundaryOp>(op) && isa<plan::EntryOp>(op->getParentOp()))
      beginBackward();
    auto marker = dyn_cast<LiveRowsOp>(op);
    if (marker && marker.getEnters()) {
      auto [known, isNew] = numbers.try_emplace({op->getBlock(), marker.getSet()}, sets.size());
      if (isNew)
        sets.push_back({elementsOf(marker.getMask())});
      members[op] = {known->second};
      rowsIn[marker] = {known->second, shapeOf(marker).back()};
      return !isRows(marker.getInput()) && shapeOf(marker)[1] == sets[known->second].rows;
    }
    unsigned first = llvm::find_if(op->getOperands(), isRows) - op->operand_begin();
    if (first == op->getNumOperands())
      return true;
    auto [set, width] = rowsIn.at(op->getOperand(first));
    Member &member = members[op] = {set};
    if (op->getOperand(first).getParentBlock() != op->getBlock())
      return false;
    if (marker)
      return shapeOf(marker).drop_front() == ArrayRef{sets[set].rows, width};

    auto through = sets[set].selection(width).through(op, first);
    if (!through)
      return false;
    // What a loop collects is read after it, by ops of the fence that would then meet zeros.
    if (isa<graph::ScatterAddOp>(op) && !through->back() && isa<plan::LoopOp>(op->getParentOp()))
      return false;
    for (const std::optional<Selection> &rows : *through)
      member.widths.push_back(rows ? std::optional(rows->width) : std::nullopt);
    for (auto [operand, own] : llvm::zip_first(op->getOperands(), member.widths))
      if (isRows(operand) && (rowsIn.at(operand).set != set || own != rowsIn.at(operand).width))
        return false;
    for (auto [result, own] :
         llvm::zip_equal(op->getResults(), llvm::drop_begin(member.widths, op->getNumOperands())))
      if (own)
        rowsIn[result] = {set, *own};
    return true;
  }

  /// Each backward of a split entry is a call of its own, and cannot use what another has counted.
  void beginBackward() {
    setsOfForward = std::min(setsOfForward, sets.size());
    std::erase_if(numbers, [&](const auto &known) { return known.second >= setsOfForward; });
  }

  void count(Set &set, Expr mask) {
    ImplicitLocOpBuilder &b = mask.getBuilder();
    set.mask = mask;
    set.count = Size::symbol("live." + std::to_string(&set - sets.data()), 0, set.rows.highest());
    set.ranks = graph::ranksAmongTrue(mask);
    graph::SetSizeOp::create(b, set.count, Value(graph::countTrue(mask)));
    set.positions = graph::positionsOfTrue(mask, mask.of(set.ranks), set.count);
  }

  Value rowsOf(Value value, const Selection &rows, graph::ExprBuilder &b) const {
    if (Value known = gathered.lookup(value))
      return known;
    if (std::optional<double> number = graph::splatValue(value))
      return b.filled(typeOf(value).clone(rows.shapeIn(shapeOf(value))), *number);
    // A bias is the same in every row, so it need not be gathered into memory.
    if (auto repeated = reshaped(value).getDefiningOp<graph::BroadcastOp>())
      if (auto through = rows.through(repeated, 1); through && !through->front())
        return b.of(repeated.getInput())
            .broadcast(rows.shapeIn(shapeOf(repeated)))
            .reshape(rows.shapeIn(shapeOf(value)));
    return rows.takeFrom(b.of(value));
  }

  void rebuild(Operation *op, const Member &member, graph::ExprBuilder &b) {
    const Set &set = sets[member.set];
    SmallVector<Value> operands;
    for (auto [operand, width] : llvm::zip_first(op->getOperands(), member.widths))
      operands.push_back(width ? rowsOf(operand, set.selection(*width), b) : operand);
    auto widths = llvm::drop_begin(member.widths, op->getNumOperands());
    SmallVector<Type> types;
    for (auto [result, width] : llvm::zip_equal(op->getResults(), widths))
      types.push_back(width ? typeOf(result).clone(set.selection(*width).shapeIn(shapeOf(result)))
                            : typeOf(result));
    Operation *copy = clone(b, op, types, operands);
    for (auto [result, made, width] : llvm::zip_equal(op->getResults(), copy->getResults(), widths))
      if (width)
        gathered[result] = made;
      else
        result.replaceAllUsesWith(made);
  }

  static Expr spread(Expr rows, const Set &set) {
    Value ranks = rows.of(set.ranks).reshape(shapeOf(set.mask));
    return select(rows.of(set.mask), rows.make<graph::GatherOp>(Value(rows), ranks, 1), 0);
  }

  SmallVector<Set> sets;
  size_t setsOfForward = std::numeric_limits<size_t>::max();
  std::map<std::pair<Block *, int64_t>, size_t> numbers;
  DenseMap<Value, Rows> rowsIn;
  llvm::MapVector<Operation *, Member> members;
  DenseMap<Value, Value> gathered;
};

struct SkipRows : impl::SkipRowsBase<SkipRows> {
  void transform() override {
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      eraseDeadOps(entry);
      if (Skipper skipper; skipper.analyze(entry))
        skipper.rewrite();
      for (LiveRowsOp marker : collect<LiveRowsOp>(entry))
        IRRewriter(marker).replaceOp(marker, marker.getInput());
    }
  }
};

} // namespace
} // namespace berth::rows
