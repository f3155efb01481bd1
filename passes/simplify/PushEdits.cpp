// PushEdits: moves an edit of some rows of a weight past the product or lookup that reads it.
//
//   %w2 = graph.select %edited, %new, %w          %old = graph.matmul %x, %w^T
//   %y = graph.matmul %x, %w2^T             ->    %y = graph.select %edited^T, %x @ %new^T, %old
//
// Expects: indices guarded.
// Ensures: a table of which a few rows come from a small one is not copied, and its gradient is
//   never made whole. The products of the small table are gathered, as its rows were. Backward
//   multiplies the rows that were replaced by zero, so they must be finite.

#define GEN_PASS_DEF_PUSHEDITS
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"

using namespace mlir;

namespace berth::simplify {
namespace {

using graph::Expr;

/// The products of the small table are extra work.
constexpr int64_t smallShare = 8;

/// select(isEdited, gather(few, sources), table), with a flag and a source for each row.
struct Edit {
  static std::optional<Edit> of(Value matrix) {
    auto choice = matrix.getDefiningOp<graph::SelectOp>();
    if (!choice || rankOf(matrix) != 2)
      return std::nullopt;
    auto rows = choice->getOperand(1).getDefiningOp<graph::GatherOp>();
    Value table = choice->getOperand(2);
    Shape column = {shapeOf(matrix)[0], 1};
    if (!rows || rows.getAxis() != 0 || rows.getType() != matrix.getType() ||
        table.getType() != matrix.getType() || !viewed(table).getDefiningOp<graph::ReadOp>() ||
        shapeOf(choice.getCondition()) != ArrayRef(column) ||
        shapeOf(rows.getIndices()) != ArrayRef(column) ||
        smallShare * maxElementsOf(rows.getInput()) > maxElementsOf(table))
      return std::nullopt;
    return Edit{choice.getCondition(), rows.getInput(), rows.getIndices(), table};
  }

  Value isEdited, few, sources, table;
};

LogicalResult pushPastProduct(graph::MatmulOp op, PatternRewriter &rewriter) {
  auto transposed = op.getRhs().getDefiningOp<graph::TransposeOp>();
  std::optional<Edit> edit = transposed ? Edit::of(transposed.getInput()) : std::nullopt;
  if (!edit)
    return failure();
  graph::ExprBuilder b(op, rewriter.getListener());
  auto times = [&](Value rows) {
    auto product = graph::MatmulOp::create(b, op.getLhs(), Value(b.of(rows).transpose()));
    product->setDiscardableAttrs(op->getDiscardableAttrDictionary());
    return b.of(product);
  };
  Shape row(op.getType().getRank(), 1);
  row.back() = op.getType().getShape().back();
  Expr few = times(edit->few);
  Expr edited = few.make<graph::GatherOp>(Value(few), Value(b.of(edit->sources).reshape(row)),
                                          few.rank() - 1);
  rewriter.replaceOp(op,
                     Value(select(b.of(edit->isEdited).reshape(row), edited, times(edit->table))));
  return success();
}

LogicalResult pushPastLookup(graph::EmbeddingOp op, PatternRewriter &rewriter) {
  std::optional<Edit> edit = Edit::of(op.getTable());
  if (!edit)
    return failure();
  graph::ExprBuilder b(op, rewriter.getListener());
  Expr indices = b.of(op.getIndices()).reshape({elementsOf(op.getIndices()), 1});
  auto rowsOf = [&](Value table, Value at) { return indices.make<graph::GatherOp>(table, at, 0); };
  Expr rows =
      select(rowsOf(edit->isEdited, indices), rowsOf(edit->few, rowsOf(edit->sources, indices)),
             rowsOf(edit->table, indices));
  if (std::optional<int64_t> padding = op.getPadding())
    rows = select(indices == static_cast<double>(*padding), apply<graph::DetachOp>(rows), rows);
  rewriter.replaceOp(op, Value(rows.reshape(op.getType().getShape())));
  return success();
}

struct PushEdits : impl::PushEditsBase<PushEdits> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      RewritePatternSet patterns(&getContext());
      patterns.add(pushPastProduct).add(pushPastLookup);
      applyPatterns(entry, std::move(patterns));
    }
  }
};

} // namespace
} // namespace berth::simplify
