// FoldDequantize: lets products and embeddings read a quantized matrix without expanding it.
//
//   %w = graph.dequantize nf4 %codes, %scales
//   %t = graph.transpose %w [1, 0]      ->    %y = graph.quantized_gemm nf4 %x, %codes, %scales
//   %y = graph.matmul %x, %t                           transposed
//
// Expects: indices guarded, and products in their final precision.
// Ensures: an embedding expands only the rows that it looks up. Any other use of a dequantized
//   matrix is left to that op's definition.
// Order: before simplify, which expands composites.

#define GEN_PASS_DEF_FOLDDEQUANTIZE
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Quantization.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/quantize/WeightView.h"

using namespace mlir;

namespace berth::quantize {
namespace {

using graph::Expr;

/// The whole blocks that a view of a quantized matrix touches.
class Blocks {
public:
  static std::optional<Blocks> behind(Value value, graph::ExprBuilder &b) {
    std::optional<WeightView> view = WeightView::of(value);
    auto source = view ? view->matrix.getDefiningOp<graph::DequantizeOp>() : nullptr;
    return source ? std::optional(Blocks(*view, source, b)) : std::nullopt;
  }

  /// x @ view, or x @ view^T.
  Expr multiply(Expr x, bool byTranspose) const {
    Expr lhs = x.rows();
    bool sumsColumns = transposed != byTranspose;
    // Zeros meet the columns that the view leaves out.
    if (sumsColumns)
      lhs = x.make<graph::PadOp>(Value(lhs), 1, columns.first, 0, columns.step - 1);
    Size width = sumsColumns ? codes.shape()[0] : columns.end();
    Expr product =
        x.make<graph::QuantizedGemmOp>(x.type().clone({lhs.shape()[0], width}), format, Value(lhs),
                                       Value(codes), Value(scales), Value(), sumsColumns);
    return likeRowsOf(x.shape().drop_back(), sumsColumns ? product : viewedColumns(product));
  }

  /// Each row of `x` times its group's matrix, or that matrix's transpose. The view stacks them.
  Expr multiplyInGroups(graph::GroupedMatmulOp product, bool byTranspose) const {
    if (transposed || columns.first != 0 || columns.step != 1)
      return {};
    return codes.make<graph::GroupedQuantizedOp>(product.getType(), format, product.getLhs(),
                                                 Value(codes), Value(scales), product.getGroups(),
                                                 byTranspose);
  }

  Expr lookUp(Expr indices) const {
    Value rows = indices.reshape({elementsOf(indices), 1});
    auto gather = [&](Expr part) -> Value {
      return part.make<graph::GatherOp>(Value(part), rows, 0);
    };
    Value ownCodes = gather(codes);
    Value ownScales = gather(scales);
    Expr expanded = codes.make<graph::DequantizeOp>(format, ownCodes, ownScales);
    return likeRowsOf(indices.shape(), viewedColumns(expanded));
  }

  bool transposed;

private:
  Blocks(const WeightView &view, graph::DequantizeOp source, graph::ExprBuilder &b)
      : transposed(view.transposed), format(source.getFormat()), columns(view.columns) {
    int64_t first = columns.first / graph::quantizationBlock;
    int64_t end = graph::blocksFor(columns.end());
    auto cut = [&](Value part, int64_t perBlock) {
      return b.of(part)
          .slice(0, view.rows.first, view.rows.end(), view.rows.step)
          .slice(1, first * perBlock, end * perBlock);
    };
    codes = cut(source.getCodes(), graph::bytesPerBlock(format));
    scales = cut(source.getScales(), 1);
    columns.first -= first * graph::quantizationBlock;
  }

  Expr viewedColumns(Expr x) const {
    return x.slice(1, columns.first, columns.end(), columns.step);
  }

  static Expr likeRowsOf(ArrayRef<Size> leading, Expr matrix) {
    Shape shape(leading);
    shape.push_back(matrix.shape().back());
    return matrix.reshape(shape);
  }

  graph::Quantization format;
  WeightView::Positions columns; ///< Counted from the first of these blocks.
  Expr codes;
  Expr scales;
};

Expr foldGrouped(graph::GroupedMatmulOp product, graph::ExprBuilder &b) {
  bool transposed = false;
  Value stack = product.getRhs();
  while (rankOf(stack) == 3) {
    Operation *op = stack.getDefiningOp();
    if (auto transpose = dyn_cast_if_present<graph::TransposeOp>(op);
        transpose && transpose.getOrder().front() == 0)
      transposed ^= transpose.getOrder().back() == 1;
    else if (!isa_and_present<graph::CastOp, graph::DetachOp, graph::ReshapeOp>(op) ||
             !isFloat(op->getOperand(0)) ||
             shapeOf(op->getOperand(0)).take_back() != shapeOf(stack).take_back() ||
             (rankOf(op->getOperand(0)) != 2 && shapeOf(op->getOperand(0)) != shapeOf(stack)))
      return {};
    stack = op->getOperand(0);
  }
  std::optional<Blocks> blocks = Blocks::behind(stack, b);
  return blocks ? blocks->multiplyInGroups(product, transposed) : Expr();
}

/// What replaces `op`, if anything.
Expr fold(Operation *op, graph::ExprBuilder &b) {
  if (auto product = dyn_cast<graph::MatmulOp>(op)) {
    if (auto rhs = Blocks::behind(product.getRhs(), b))
      return rhs->multiply(b.of(product.getLhs()), /*byTranspose=*/false);
    if (auto lhs = Blocks::behind(product.getLhs(), b))
      return lhs->multiply(b.of(product.getRhs()).transpose(), /*byTranspose=*/true).transpose();
  } else if (auto grouped = dyn_cast<graph::GroupedMatmulOp>(op)) {
    return foldGrouped(grouped, b);
  } else if (auto embedding = dyn_cast<graph::EmbeddingOp>(op)) {
    if (auto table = Blocks::behind(embedding.getTable(), b); table && !table->transposed)
      return table->lookUp(b.of(embedding.getIndices())).cast(embedding.getType().getElementType());
  }
  return {};
}

struct FoldDequantize : impl::FoldDequantizeBase<FoldDequantize> {
  void transform() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (entry.getOps<graph::DequantizeOp>().empty())
        continue;
      for (auto matrix : entry.getOps<graph::DequantizeOp>())
        for (Value part : matrix.getOperands())
          if (auto read = viewed(part).getDefiningOp<graph::ReadOp>())
            symbols.lookup(read.getState())
                ->setAttr(quantizedAttribute, UnitAttr::get(&getContext()));

      for (Operation &op : entry.front()) {
        graph::ExprBuilder b(&op);
        if (Expr folded = fold(&op, b); !folded.isNull())
          op.getResult(0).replaceAllUsesWith(folded);
      }
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::quantize
