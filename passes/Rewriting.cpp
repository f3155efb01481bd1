#include "passes/Rewriting.h"

#include "dialects/plan/PlanOps.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace berth {

SmallVector<Operation *> entriesOf(ModuleOp module) {
  return llvm::filter_to_vector(llvm::make_pointer_range(*module.getBody()),
                                llvm::IsaPred<func::FuncOp, plan::EntryOp>);
}

void eraseDeadOps(Operation *entry) {
  entry->walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
}

void mergeEqualValues(Operation *root) {
  IRRewriter rewriter(root->getContext());
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, root);
}

void applyPatterns(Operation *root, RewritePatternSet patterns) {
  GreedyRewriteConfig config;
  config.setUseTopDownTraversal()
      .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled)
      .setMaxIterations(GreedyRewriteConfig::kNoLimit);
  // Without a limit on iterations, it cannot fail.
  (void)applyPatternsGreedily(root, std::move(patterns), config);
}

namespace {

struct ExpandComposite : OpInterfaceRewritePattern<graph::Composite> {
  ExpandComposite(MLIRContext *context, bool all) : OpInterfaceRewritePattern(context), all(all) {}

  LogicalResult matchAndRewrite(graph::Composite op, PatternRewriter &rewriter) const override {
    if (!all && isa<graph::Differentiable>(op.getOperation()))
      return failure();
    graph::ExprBuilder b(op, rewriter.getListener());
    rewriter.replaceOp(op, Value(op.expand(b)));
    return success();
  }

  bool all;
};

} // namespace

void addExpansionPattern(RewritePatternSet &patterns, bool all) {
  patterns.add<ExpandComposite>(patterns.getContext(), all);
}

Value reshaped(Value value) {
  while (auto reshape = value.getDefiningOp<graph::ReshapeOp>())
    value = reshape.getInput();
  return value;
}

Value viewed(Value value) {
  while (auto view = value.getDefiningOp<graph::ViewLike>())
    value = view->getOperand(0);
  return value;
}

} // namespace berth
