// AttachOptimizer: turns gradients into updates, as ordinary ops that fuse like any others.
//
// Expects: differentiated entries, with frozen gradients pruned.
// Ensures: no parameter has a graph.gradient. The loss's cotangent is 1. A parameter that the loss
//   does not reach has no state and no decay. A graph.wrt argument's gradient is one more result.
//   A split entry cannot know when its gradients are whole, so it always adds them to NAME.grad;
//   its cotangents and the gradients of its arguments are left for bind-entries.
// Method: the rules are torch.optim's. Hyperparameters and step counts are f64 buffers, so a
//   schedule needs no recompiling, and 1 - beta^step keeps its digits. A 16-bit parameter is the
//   rounded image of an f32 NAME.master, which takes the update, and its other state is f32 too.
//   8-bit AdamW is that of bitsandbytes, whose update uses the new moments before they are rounded.

#define GEN_PASS_DEF_ATTACHOPTIMIZER
#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Quantization.h"
#include "passes/Passes.h"
#include "passes/State.h"
#include "passes/optimizer/BlockCodes.h"
#include "passes/optimizer/Updates.h"

#include <map>

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

/// Updates the parameters of one group in one entry.
class GroupUpdater {
public:
  GroupUpdater(AddedState &added, graph::ExprBuilder &b, Optimizer rule, int64_t group)
      : added(added), b(b), rule(rule), group(group) {
    Expr steps = scalar("step", 0, plan::Role::optimizer);
    step = steps + 1;
    AddedState::write(steps, step);
    rate = hyperparameter("lr", 1e-3);
    decay = hyperparameter("weight_decay", decouplesDecay() ? 1e-2 : 0);
    if (rule == Optimizer::Momentum) {
      momentum = hyperparameter("momentum", 0.9);
      dampening = hyperparameter("dampening", 0);
      nesterov = hyperparameter("nesterov", 0);
    } else if (rule != Optimizer::Sgd) {
      beta1 = hyperparameter("beta1", 0.9);
      beta2 = hyperparameter("beta2", 0.999);
      epsilon = hyperparameter("eps", 1e-8);
      stepSize = rate / (1 - graph::apply<graph::PowOp>(beta1, step));
      inverseCorrection = graph::apply<graph::RsqrtOp>(1 - graph::apply<graph::PowOp>(beta2, step));
    }
  }

  void update(graph::ParameterOp parameter, Expr gradient) {
    name = parameter.getSymName();
    Expr stored = b.of(graph::ReadOp::create(b, parameter.getType(), name));
    Type narrowest = stored.type().getElementType();
    weights = stored.cast(accumulatorOf(stored));
    gradient = gradient.cast(accumulatorOf(stored));
    // A master that does not round to its weight is new, or someone has changed the weight.
    Expr master = isHalf(stored) ? slot("master") : Expr();
    if (!master.isNull())
      weights = select(master.cast(narrowest) == stored, master, weights);

    Expr decayed = weights;
    if (decouplesDecay())
      decayed = weights * narrow(1 - rate * decay);
    else
      gradient = weights * narrow(decay) + gradient;

    Expr change;
    if (rule == Optimizer::Sgd || rule == Optimizer::Momentum)
      change = (rule == Optimizer::Sgd ? gradient : withMomentum(gradient)) * narrow(rate);
    else
      change = adamChange(gradient);
    Expr updated = decayed - change;
    if (!master.isNull())
      AddedState::write(master, updated);
    AddedState::write(stored, updated.cast(narrowest));
  }

private:
  bool decouplesDecay() const { return rule == Optimizer::AdamW || rule == Optimizer::AdamW8bit; }

  Expr scalar(StringRef key, double initial, plan::Role role) {
    return added.read(b, {.role = role, .slot = key, .group = group},
                      TensorType::get({}, b.getF64Type()), initial);
  }
  Expr hyperparameter(StringRef key, double initial) {
    return scalar(key, initial, plan::Role::hyperparameter);
  }
  Expr slot(StringRef key) {
    return added.read(b, {plan::Role::optimizer, key, name}, weights.type());
  }
  /// One that is costly is stored, so the group's parameters must share it.
  Expr narrow(Expr scalar) {
    Type type = weights.type().getElementType();
    Expr &known = narrowed[{scalar, type}];
    return known = known.isNull() ? scalar.cast(type) : known;
  }

  Expr withMomentum(Expr gradient) {
    Expr buffer = slot("momentum_buffer");
    Expr carried = buffer * narrow(momentum);
    Expr velocity =
        select((step == 1) | (momentum == 0), gradient, carried + gradient * narrow(1 - dampening));
    AddedState::write(buffer, velocity);
    return select(nesterov != 0, gradient + velocity * narrow(momentum), velocity);
  }

  /// Gives Adam's first or second moment the value that `advance` makes of it, and returns that.
  Expr moment(int order, function_ref<Expr(Expr)> advance) {
    std::string suffix = std::to_string(order);
    bool isCoded = rule == Optimizer::AdamW8bit;
    if (!isCoded || maxElementsOf(weights) < graph::fewestCodedElements) {
      Expr old = slot(isCoded ? "state" + suffix : order == 1 ? "exp_avg" : "exp_avg_sq");
      Expr next = advance(old);
      AddedState::write(old, next);
      return next;
    }
    Expr codes = added.read(b, {plan::Role::optimizer, "state" + suffix, name},
                            weights.type().clone(b.getI8Type()));
    added.symbols.lookup(Value(codes).getDefiningOp<graph::ReadOp>().getState())
        ->setAttr(plan::unsignedAttribute, b.getUnitAttr());
    Size blocks = elementsOf(weights).ceilDiv(BlockCodes::blockSize);
    Expr largest = added.read(b, {plan::Role::optimizer, "absmax" + suffix, name},
                              TensorType::get(blocks, b.getF32Type()));
    BlockCodes format(/*hasSign=*/order == 1);
    Expr next = advance(format.decode(codes, largest).cast(weights.type().getElementType()));
    auto [newCodes, newLargest] = format.encode(next.cast(b.getF32Type()));
    AddedState::write(codes, newCodes);
    AddedState::write(largest, newLargest);
    return next;
  }

  Expr adamChange(Expr gradient) {
    Expr mean = moment(1, [&](Expr old) { return old - (old - gradient) * narrow(1 - beta1); });
    Expr square = moment(
        2, [&](Expr old) { return old * narrow(beta2) + gradient * narrow(1 - beta2) * gradient; });
    Expr deviation = graph::apply<graph::SqrtOp>(square) * narrow(inverseCorrection);
    return mean * narrow(stepSize) / (deviation + narrow(epsilon));
  }

  AddedState &added;
  graph::ExprBuilder &b;
  Optimizer rule;
  int64_t group;
  Expr step, rate, decay;
  Expr momentum, dampening, nesterov;
  Expr beta1, beta2, epsilon, stepSize, inverseCorrection;
  DenseMap<std::pair<Value, Type>, Expr> narrowed;
  /// The parameter being updated.
  StringRef name;
  Expr weights;
};

void returnInputGradients(func::FuncOp entry, const DenseMap<int64_t, Value> &gradients) {
  Operation *results = entry.front().getTerminator();
  graph::ExprBuilder b(results);
  for (BlockArgument argument : entry.getArguments()) {
    unsigned number = argument.getArgNumber();
    if (!entry.removeArgAttr(number, graph::wrtAttribute))
      continue;
    Value gradient = gradients.lookup(number);
    results->insertOperands(results->getNumOperands(),
                            gradient ? gradient : Value(b.filled(argument.getType(), 0)));
    std::string name = graph::inputName(entry, number);
    (void)entry.insertResult(
        entry.getNumResults(), argument.getType(),
        b.getDictionaryAttr({{graph::nameAttribute, b.getStringAttr(name + ".grad")},
                             {gradientOfAttribute, b.getStringAttr(name)}}));
  }
}

void addToGrad(graph::GradientOp op, StringRef parameter, AddedState &added) {
  graph::ExprBuilder b(op);
  TensorType type = added.symbols.lookup<graph::ParameterOp>(parameter).getType();
  Expr total = added.read(b, {plan::Role::gradient, "grad", parameter}, type);
  Expr sum = total.cast(getElementTypeOrSelf(op.getValue())) + b.of(op.getValue());
  AddedState::write(total, sum.cast(type.getElementType()));
}

struct AttachOptimizer : impl::AttachOptimizerBase<AttachOptimizer> {
  using AttachOptimizerBase::AttachOptimizerBase;

  void transform() override {
    AddedState added(getOperation());
    StringRef rule =
        std::array{"none", "sgd", "momentum", "adam", "adamw", "adamw8bit"}[static_cast<size_t>(
            optimizer.getValue())];
    getOperation()->setAttr(plan::optimizerAttribute, StringAttr::get(&getContext(), rule));
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (llvm::is_contained({graph::EntryKind::Train, graph::EntryKind::Update},
                             graph::entryKind(entry))) {
        seedLoss(entry);
        consumeGradients(entry, added);
      } else {
        for (auto op : llvm::make_early_inc_range(entry.getOps<graph::GradientOp>()))
          if (auto name = dyn_cast<FlatSymbolRefAttr>(op.getOf())) {
            addToGrad(op, name.getValue(), added);
            op.erase();
          }
      }
    if (failed(added.status()))
      signalPassFailure();
  }

  static void seedLoss(func::FuncOp entry) {
    for (auto boundary : llvm::make_early_inc_range(entry.getOps<graph::BackwardOp>())) {
      graph::ExprBuilder b(boundary);
      graph::BackwardOp::create(b, TypeRange(), ArrayRef<int64_t>());
      for (Value cotangent : boundary.getCotangents())
        cotangent.replaceAllUsesWith(b.filled(cotangent.getType(), 1));
      boundary.erase();
    }
  }

  void consumeGradients(func::FuncOp entry, AddedState &added) {
    graph::ExprBuilder atEnd(entry.front().getTerminator());
    std::map<int64_t, GroupUpdater> groups;
    DenseMap<int64_t, Value> inputGradients;
    for (auto op : llvm::to_vector(entry.getOps<graph::GradientOp>())) {
      auto name = dyn_cast<FlatSymbolRefAttr>(op.getOf());
      if (!name) {
        inputGradients[cast<IntegerAttr>(op.getOf()).getInt()] = op.getValue();
      } else if (optimizer == Optimizer::None) {
        addToGrad(op, name.getValue(), added);
      } else {
        auto parameter = added.symbols.lookup<graph::ParameterOp>(name.getAttr());
        atEnd.setLoc(op.getLoc());
        int64_t group = parameter.getGroup();
        groups.try_emplace(group, added, atEnd, optimizer, group)
            .first->second.update(parameter, atEnd.of(op.getValue()));
      }
      op.erase();
    }
    returnInputGradients(entry, inputGradients);
  }
};

} // namespace
} // namespace berth::optimizer
