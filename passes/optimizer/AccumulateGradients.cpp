// AccumulateGradients: sums weighted gradients over calls and ranks, for one entry to apply.
//
// Expects: differentiated entries, with frozen gradients pruned, and weights from weigh-calls.
// Ensures: a training entry adds to NAME.grad_sum and to `optimizer.totals`, and has no gradient of
//   a parameter. The entry `update` has them all: each sum, divided by the total weight. Sums are
//   declared bucket by bucket, so that each bucket is one range of a model's block. The runtime
//   says when `update` runs, adds up the ranks' buckets before it, and zeroes them after it.
// Method: a call's weight is its loss's cotangent, so matmuls add straight to the sums. Buckets
//   follow the parameters from last to first, as in PyTorch's DistributedDataParallel. That is
//   roughly backward's order, and is the same for ranks that were planned for other shapes.

#define GEN_PASS_DEF_ACCUMULATEGRADIENTS
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/State.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth::optimizer {
namespace {

using graph::Expr;

constexpr StringLiteral entryName = "update";
constexpr Purpose callTotals = {plan::Role::accumulator, "totals"};
/// The elements of `optimizer.totals`, which runtime/model/CallGroup.h also knows.
enum Total : uint8_t { Weight, WeightedLoss, Calls, TotalCount };

/// More buckets overlap more of their transfer with backward, but each pays the network's latency.
constexpr int64_t wantedBuckets = 8;
constexpr int64_t smallestBucket = int64_t{64} << 10;
constexpr int64_t largestBucket = int64_t{25} << 20;

/// A tied weight's gradient is made by routines that each add to the one before. Returns the use of
/// the first one's result: with the sum so far added there, none needs memory of its own.
OpOperand &firstTerm(OpOperand &gradient) {
  Value value = gradient.get();
  while (value.hasOneUse() && value.getDefiningOp<graph::ReshapeOp>())
    value = value.getDefiningOp()->getOperand(0);
  auto routine = value.getDefiningOp<graph::Routine>();
  if (!routine || !value.hasOneUse() || typeOf(value) != summedType(typeOf(value)))
    return gradient;
  for (const graph::RoutineOperand &operand : routine.getRoutineCall().operands)
    if (operand.overwritable && operand.use && operand.use->get().getType() == value.getType() &&
        reshaped(operand.use->get()).getDefiningOp<graph::Routine>())
      return firstTerm(*operand.use);
  return gradient;
}

class Accumulator {
public:
  explicit Accumulator(ModuleOp model) : model(model), added(model) {}

  LogicalResult run(int64_t calls, bool dataParallel) {
    auto entries = llvm::filter_to_vector(model.getOps<func::FuncOp>(), [](func::FuncOp entry) {
      return graph::entryKind(entry) == graph::EntryKind::Train;
    });
    if (entries.empty())
      return emitError(model.getLoc()) << "there is nothing to accumulate: no entry trains";
    if (Operation *owner = added.symbols.lookup(entryName))
      return emitError(owner->getLoc())
             << "the name '" << entryName << "' is needed for the entry that updates";

    SmallVector<graph::ParameterOp> parameters = reachedParameters(entries);
    Builder b(model);
    buildUpdate(parameters, entries.front().getLoc())
        ->setAttr(plan::accumulationAttribute,
                  b.getAttr<plan::AccumulationAttr>(calls, dataParallel, bucketsOf(parameters, b)));
    for (func::FuncOp entry : entries) {
      accumulate(entry);
      if (dataParallel)
        offsetRandomState(entry);
    }
    return added.status();
  }

private:
  /// From the last to the first.
  SmallVector<graph::ParameterOp> reachedParameters(ArrayRef<func::FuncOp> entries) {
    DenseSet<Attribute> reached;
    for (func::FuncOp entry : entries)
      for (auto op : entry.getOps<graph::GradientOp>())
        reached.insert(op.getOf());
    auto parameters =
        llvm::filter_to_vector(model.getOps<graph::ParameterOp>(), [&](graph::ParameterOp op) {
          return reached.contains(FlatSymbolRefAttr::get(op));
        });
    std::ranges::reverse(parameters);
    return parameters;
  }

  static Purpose sumOf(StringRef parameter) {
    return {plan::Role::accumulator, "grad_sum", parameter};
  }

  Expr readSum(graph::ExprBuilder &b, StringRef parameter, TensorType type) {
    return added.read(b, sumOf(parameter), summedType(type));
  }

  Expr readTotals(graph::ExprBuilder &b) {
    return added.read(b, callTotals, TensorType::get(Size(TotalCount), b.getF64Type()));
  }

  static ArrayAttr bucketsOf(ArrayRef<graph::ParameterOp> parameters, Builder &b) {
    int64_t totalBytes = 0;
    for (graph::ParameterOp parameter : parameters)
      totalBytes += bytesOf(summedType(parameter.getType()));
    int64_t enough = std::clamp(totalBytes / wantedBuckets, smallestBucket, largestBucket);

    SmallVector<SmallVector<Attribute>> buckets;
    int64_t bytes = 0;
    Type element;
    for (graph::ParameterOp parameter : parameters) {
      TensorType type = summedType(parameter.getType());
      if (std::exchange(element, type.getElementType()) != type.getElementType() ||
          bytes >= enough) {
        buckets.emplace_back();
        bytes = 0;
      }
      buckets.back().push_back(b.getStringAttr(sumOf(parameter.getSymName()).name()));
      bytes += bytesOf(type);
    }
    buckets.push_back({b.getStringAttr(callTotals.name())});
    return b.getArrayAttr(llvm::map_to_vector(
        buckets, [&](ArrayRef<Attribute> names) -> Attribute { return b.getArrayAttr(names); }));
  }

  func::FuncOp buildUpdate(ArrayRef<graph::ParameterOp> parameters, Location loc) {
    graph::ExprBuilder b(loc, model.getContext());
    auto entry = func::FuncOp::create(loc, entryName, b.getFunctionType({}, {}));
    added.symbols.insert(entry);
    entry->setAttr(graph::entryAttribute, b.getStringAttr("update"));
    b.setInsertionPointToEnd(entry.addEntryBlock());

    auto sums = llvm::map_to_vector(parameters, [&](graph::ParameterOp parameter) {
      b.setLoc(parameter.getLoc());
      return readSum(b, parameter.getSymName(), parameter.getType());
    });
    b.setLoc(loc);
    Expr totals = readTotals(b);
    auto total = [&](Total which) {
      return totals.slice(0, int64_t{which}, which + 1).reshape({});
    };
    Expr meanLoss =
        added.read(b, {plan::Role::output, "mean_loss"}, TensorType::get({}, b.getF32Type()));
    AddedState::write(meanLoss, (total(WeightedLoss) / total(Weight)).cast(b.getF32Type()));

    // A batch without any label has a gradient of zero in PyTorch too.
    Expr scale = select(total(Weight) == 0, 0, 1 / total(Weight));
    for (size_t index = 0; index < sums.size(); ++index) {
      graph::ParameterOp parameter = parameters[index];
      b.setLoc(parameter.getLoc());
      graph::GradientOp::create(b, FlatSymbolRefAttr::get(parameter),
                                sums[index] * scale.cast(sums[index].type().getElementType()));
    }
    func::ReturnOp::create(b, loc);
    return entry;
  }

  /// Takes away the result that weigh-calls added.
  static Expr takeWeight(func::FuncOp entry, graph::ExprBuilder &b) {
    unsigned last = entry.getNumResults() - 1;
    if (!entry.getResultAttr(last, weightAttribute))
      return b.filled(TensorType::get({}, b.getF64Type()), 1);
    Operation *results = entry.front().getTerminator();
    Value weight = results->getOperand(last);
    results->eraseOperand(last);
    (void)entry.eraseResults(llvm::BitVector(last + 1).set(last));
    return b.of(weight);
  }

  void addToSum(graph::GradientOp op, StringRef parameter) {
    graph::ExprBuilder b(op);
    OpOperand &first = firstTerm(op.getValueMutable());
    if (first.getOwner() != op)
      b.setInsertionPointAfterValue(first.get());
    Expr sum = readSum(b, parameter, typeOf(op.getValue()));
    Expr term = b.of(first.get()).cast(sum.type().getElementType());
    first.set(sum.reshape(term.shape()) + term);
    b.setInsertionPoint(op);
    AddedState::write(sum, op.getValue());
    op.erase();
  }

  void accumulate(func::FuncOp entry) {
    Operation *results = entry.front().getTerminator();
    graph::BackwardOp boundary = *entry.getOps<graph::BackwardOp>().begin();
    graph::ExprBuilder b(boundary);
    Type f64 = b.getF64Type();
    Expr loss = b.of(results->getOperand(0));

    graph::BackwardOp::create(b, TypeRange(), ArrayRef<int64_t>());
    bool weighsLast =
        entry.getResultAttr(entry.getNumResults() - 1, weighsLastAttribute) != nullptr;
    Expr weight = takeWeight(entry, b);
    Type element = loss.type().getElementType();
    boundary.getCotangents().front().replaceAllUsesWith(weighsLast ? loss.filled(1)
                                                                   : weight.cast(element));
    boundary.erase();

    for (auto op : llvm::to_vector(entry.getOps<graph::GradientOp>())) {
      b.setInsertionPoint(op);
      b.setLoc(op.getLoc());
      Expr gradient = b.of(op.getValue());
      Expr factor = weight.cast(gradient.type().getElementType());
      if (FlatSymbolRefAttr parameter = parameterOf(op)) {
        if (weighsLast)
          op.getValueMutable().assign(select(factor == 0, 0, gradient * factor));
        addToSum(op, parameter.getValue());
      } else if (!weighsLast) {
        // An argument's gradient is that of the call's own loss.
        op.getValueMutable().assign(select(factor == 0, 0, gradient / factor));
      }
    }

    b.setInsertionPoint(results);
    b.setLoc(results->getLoc());
    Expr totals = readTotals(b);
    Expr counted = weight.cast(element).cast(f64);
    // The mean of no labels is NaN, and must add nothing.
    Expr weighted = select(counted == 0, 0, counted * loss.cast(f64));
    Expr which = totals.positions(0);
    AddedState::write(totals, totals + select(which == double{Weight}, counted,
                                              select(which == double{WeightedLoss}, weighted, 1)));
  }

  /// The runtime fills `random.offset` from the rank. It is no part of the state, so ranks that
  /// resume from one checkpoint still draw different numbers.
  void offsetRandomState(func::FuncOp entry) {
    for (auto read : llvm::to_vector(entry.getOps<graph::ReadOp>())) {
      if (read.getState() != randomState.name())
        continue;
      auto uses = llvm::to_vector(llvm::make_pointer_range(read->getUses()));
      graph::ExprBuilder b(read->getNextNode());
      Expr offset = added.read(
          b, {.role = plan::Role::constant, .slot = "offset", .scope = randomState.scope},
          read.getType());
      Value own = b.of(read) + offset;
      for (OpOperand *use : uses)
        if (llvm::none_of(use->getOwner()->getUsers(), [&](Operation *user) {
              auto write = dyn_cast<graph::WriteOp>(user);
              return write && write.getState() == randomState.name();
            }))
          use->set(own);
    }
  }

  ModuleOp model;
  AddedState added;
};

struct AccumulateGradients : impl::AccumulateGradientsBase<AccumulateGradients> {
  using AccumulateGradientsBase::AccumulateGradientsBase;

  void transform() override {
    if (failed(Accumulator(getOperation()).run(calls, dataParallel)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::optimizer
