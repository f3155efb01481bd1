// MixPrecision: rounds the factors of f32 products to bf16 or f16, as autocast does.
//
// Ensures: a matmul, convolution or attention takes that type and gives it, with its bias added in
//   it too. All else, parameters included, keeps its type. A product stays in f32 if it is marked
//   graph.exact, or if no parameter leads to it: such a product makes a table, like the angles of
//   rotary positions, which rounding would ruin.
// Order: before differentiation, so that backward's products are narrow as well.

#define GEN_PASS_DEF_MIXPRECISION
#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"

using namespace mlir;

namespace berth::precision {
namespace {

/// An operand after these is a mask, which is added and not multiplied.
constexpr unsigned maxFactors = 3;

/// Rounds before any views that omit nothing, so that routines still read through them.
Value rounded(graph::ExprBuilder &b, Value value, Type half) {
  Operation *view = value.getDefiningOp<graph::ViewLike>();
  if (!view || maxElementsOf(view->getOperand(0)) > maxElementsOf(value))
    return b.of(value).cast(half);
  Value source = rounded(b, view->getOperand(0), half);
  return clone(b, view, typeOf(value).clone(half), source)->getResult(0);
}

/// Computes the op on halves in the place of its first `count` operands.
Value narrow(Operation *op, unsigned count, Type half) {
  graph::ExprBuilder b(op);
  SmallVector<Value> operands(op->getOperands());
  for (Value &operand : llvm::make_range(operands.begin(), operands.begin() + count))
    operand = isFloat(operand) ? rounded(b, operand, half) : operand;
  Value result = op->getResult(0);
  Value narrowed = clone(b, op, typeOf(result).clone(half), operands)->getResult(0);
  Value wide = b.of(narrowed).cast(b.getF32Type());
  result.replaceAllUsesWith(wide);
  return wide;
}

/// The addition of a small piece of state to `product`, if that is its only use.
Operation *biasAddedTo(Value product) {
  auto add = product.hasOneUse() ? dyn_cast<graph::AddOp>(*product.user_begin()) : graph::AddOp();
  if (!add || add.getType() != product.getType())
    return nullptr;
  Value bias = viewed(add.getLhs() == product ? add.getRhs() : add.getLhs());
  return bias.getDefiningOp<graph::ReadOp>() && rankOf(bias) <= 1 ? add : nullptr;
}

SmallVector<Operation *> productsToRound(func::FuncOp entry, SymbolTable &symbols) {
  DenseSet<Value> learned;
  for (BlockArgument argument : entry.getArguments())
    if (entry.getArgAttr(argument.getArgNumber(), graph::wrtAttribute))
      learned.insert(argument);
  SmallVector<Operation *> products;
  for (Operation &op : entry.front()) {
    auto read = dyn_cast<graph::ReadOp>(op);
    if (read ? !symbols.lookup<graph::ParameterOp>(read.getState())
             : llvm::none_of(op.getOperands(), [&](Value x) { return learned.contains(x); }))
      continue;
    learned.insert_range(op.getResults());
    if (op.hasTrait<graph::Contraction>() && !op.hasAttr(graph::exactAttribute) &&
        !isHalf(op.getResult(0)))
      products.push_back(&op);
  }
  return products;
}

struct MixPrecision : impl::MixPrecisionBase<MixPrecision> {
  using MixPrecisionBase::MixPrecisionBase;

  void transform() override {
    Builder b(&getContext());
    Type half = f16 ? b.getF16Type() : b.getBF16Type();
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      for (Operation *op : productsToRound(entry, symbols))
        if (Operation *add =
                biasAddedTo(narrow(op, std::min(op->getNumOperands(), maxFactors), half)))
          narrow(add, 2, half);
      eraseDeadOps(entry);
    }
  }
};

} // namespace
} // namespace berth::precision
