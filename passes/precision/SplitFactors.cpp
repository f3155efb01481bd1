// SplitFactors: gives a thin f32 product whose result is only rounded to bf16 that type at once.
//
//   %d = graph.gemm %t, %b {tf32}               %t3 = [hi(%t), lo(%t), hi(%t)]
//   %y = bf16(f32(%base) + %d)           ->     %b3 = [hi(%b); hi(%b); lo(%b)]
//                                               %y = graph.gemm %t3, %b3 plus %base
//
// Expects: products marked by allow-tf32.
// Ensures: an adapter's large result is never stored in f32, which is most of what it costs on a
//   GPU. Each factor is the sum of two bf16, and so keeps 16 bits where TF32 has 11. The product is
//   three times as deep, which is free while it waits for memory. Markidis et al. (2018) split f16
//   factors so.

#define GEN_PASS_DEF_SPLITFACTORS
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"

using namespace mlir;

namespace berth::precision {
namespace {

using graph::Expr;
using graph::GemmOp;

constexpr int64_t deepest = 128;
/// A smaller result would not pay for the two launches that split the factors.
constexpr int64_t fewestElements = 1 << 22;
constexpr int64_t terms = 3;

Value withoutReshapes(Value x) {
  while (auto reshape = x.hasOneUse() ? x.getDefiningOp<graph::ReshapeOp>() : graph::ReshapeOp())
    x = reshape.getInput();
  return x;
}

/// An f32 sum of thin products, and of at most one widened bf16 tensor.
struct Sum {
  bool gather(Value x) {
    x = withoutReshapes(x);
    if (elementsOf(x) != elements)
      return false;
    if (auto widened = x.getDefiningOp<graph::CastOp>())
      return getElementTypeOrSelf(widened.getInput()).isBF16() &&
             !std::exchange(base, widened.getInput());
    if (!x.hasOneUse())
      return false;
    if (auto add = x.getDefiningOp<graph::AddOp>())
      return gather(add.getLhs()) && gather(add.getRhs());
    auto gemm = x.getDefiningOp<GemmOp>();
    if (!gemm || !gemm.getTf32() || rankOf(x) != 2 || boundsOf(gemm.getRhs())[0] > deepest)
      return false;
    products.push_back(gemm);
    return !gemm.getAddend() || gather(gemm.getAddend());
  }

  Size elements;
  Value base = {};
  SmallVector<GemmOp> products = {};
};

/// The factor three times along its depth: rounded, but for one copy that is what rounding left.
Expr split(Expr factor, int64_t depthAxis, int64_t remainderAt) {
  Builder &b = factor.getBuilder();
  Shape shape(factor.shape());
  shape.insert(shape.begin() + depthAxis, terms);
  Expr copies = factor.unsqueeze(depthAxis).broadcast(shape);
  Expr remainder = copies - copies.cast(b.getBF16Type()).cast(b.getF32Type());
  shape.erase(shape.begin() + depthAxis);
  shape[depthAxis] *= terms;
  return select(copies.positions(depthAxis) == static_cast<double>(remainderAt), remainder, copies)
      .cast(b.getBF16Type())
      .reshape(shape);
}

void narrow(graph::CastOp rounding) {
  Sum sum = {elementsOf(rounding)};
  if (!getElementTypeOrSelf(rounding).isBF16() || sum.elements.highest() < fewestElements ||
      !sum.gather(rounding.getInput()) || sum.products.empty())
    return;
  graph::ExprBuilder b(rounding);
  Value total = sum.base;
  for (GemmOp gemm : sum.products) {
    b.setLoc(gemm.getLoc());
    Value lhs = split(b.of(gemm.getLhs()), 1, 1);
    Value rhs = split(b.of(gemm.getRhs()), 0, 2);
    Value addend = total ? Value(b.of(total).reshape(shapeOf(gemm))) : Value();
    total = GemmOp::create(b, lhs, rhs, addend, gemm.getAlphaAttr(), UnitAttr(), UnitAttr());
    total.getDefiningOp()->setDiscardableAttrs(gemm->getDiscardableAttrDictionary());
  }
  rounding.replaceAllUsesWith(Value(b.of(total).reshape(shapeOf(rounding))));
}

struct SplitFactors : impl::SplitFactorsBase<SplitFactors> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      for (auto rounding : llvm::to_vector(entry.getOps<graph::CastOp>()))
        narrow(rounding);
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::precision
