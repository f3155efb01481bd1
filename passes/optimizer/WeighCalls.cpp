// WeighCalls: finds how much each call counts for, when calls or ranks are averaged.
//
// Expects: a model as the user wrote it, in which a cross-entropy can still be told.
// Ensures: each training entry has one more result, marked `plan.weight`. Where the loss is a lone
//   mean of cross-entropies, that is the mean's divisor, so that the weighted mean over calls is
//   the loss of the joined batch. Otherwise it is 1.

#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth {
#define GEN_PASS_DEF_WEIGHCALLS
#include "passes/Passes.h.inc"

namespace {

Value unconverted(Value value) {
  while (isa_and_present<graph::CastOp, graph::ReshapeOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The ways in which a value depends on the trainable parameters.
struct Dependence {
  bool throughEntropy = false;
  bool otherwise = false;
};

DenseMap<Value, Dependence> findDependences(func::FuncOp entry, const SymbolTable &symbols) {
  DenseMap<Value, Dependence> found;
  for (Operation &op : entry.front()) {
    Dependence own;
    for (Value operand : op.getOperands()) {
      own.throughEntropy |= found.lookup(operand).throughEntropy;
      own.otherwise |= found.lookup(operand).otherwise;
    }
    if (auto read = dyn_cast<graph::ReadOp>(op)) {
      auto parameter = symbols.lookup<graph::ParameterOp>(read.getState());
      own.otherwise = parameter && parameter.getTraining() == graph::Training::trainable;
    } else if (isa<graph::CrossEntropyOp, graph::LogSoftmaxOp>(op)) {
      own = {.throughEntropy = true};
    } else if (isa<graph::MatmulOp>(op)) {
      // Log-probabilities that feed another layer are no loss.
      own.otherwise |= own.throughEntropy;
    }
    for (Value result : op.getResults())
      found[result] = own;
  }
  return found;
}

Value weightOf(Value loss, const DenseMap<Value, Dependence> &dependences, graph::ExprBuilder &b) {
  auto isEntropy = [&](Value value) {
    return dependences.lookup(value).throughEntropy && !dependences.lookup(value).otherwise;
  };
  Type scalar = RankedTensorType::get({}, b.getF64Type());
  loss = unconverted(loss);
  if (auto mean = loss.getDefiningOp<graph::MeanOp>(); mean && isEntropy(loss))
    return b.filled(scalar, static_cast<double>(elementsOf(mean.getInput())));
  if (auto quotient = loss.getDefiningOp<graph::DivOp>(); quotient && isEntropy(loss))
    if (unconverted(quotient.getLhs()).getDefiningOp<graph::SumOp>() &&
        !dependences.lookup(quotient.getRhs()).throughEntropy)
      return b.of(quotient.getRhs()).reshape({}).cast(b.getF64Type());
  return b.filled(scalar, 1);
}

struct WeighCalls : impl::WeighCallsBase<WeighCalls> {
  void runOnOperation() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      if (graph::entryKind(entry) != graph::EntryKind::Train)
        continue;
      Operation *results = entry.front().getTerminator();
      graph::ExprBuilder b(results);
      Value weight = weightOf(results->getOperand(0), findDependences(entry, symbols), b);
      results->insertOperands(results->getNumOperands(), weight);
      NamedAttribute mark(updates::weightAttribute, b.getUnitAttr());
      (void)entry.insertResult(entry.getNumResults(), weight.getType(), b.getDictionaryAttr(mark));
    }
  }
};

} // namespace
} // namespace berth
