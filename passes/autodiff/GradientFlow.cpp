#include "passes/autodiff/GradientFlow.h"

#include "dialects/graph/Entry.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

bool hasDerivative(Operation *op) {
  return isa<graph::Differentiable>(op) ||
         (isa<graph::Composite>(op) && !op->hasTrait<graph::NoDerivative>());
}

} // namespace

GradientSources findGradientSources(func::FuncOp entry, const SymbolTable &symbols,
                                    bool withFrozen) {
  GradientSources sources;
  for (BlockArgument argument : entry.getArguments())
    if (entry.getArgAttr(argument.getArgNumber(), graph::wrtAttribute))
      sources[argument] = Builder(entry).getI64IntegerAttr(argument.getArgNumber());
  for (auto read : entry.getOps<graph::ReadOp>())
    if (auto parameter = symbols.lookup<graph::ParameterOp>(read.getState()))
      if (isFloat(read) && (withFrozen || parameter.getTraining() == graph::Training::trainable))
        sources[read] = read.getStateAttr();
  return sources;
}

GradientFlow::GradientFlow(func::FuncOp entry) {
  // For each op of the model's own backward, the graph.cotangent ops that it follows from.
  DenseMap<Operation *, llvm::SmallSetVector<Operation *, 2>> origins;
  Operation *latest = nullptr;
  for (Operation &op : entry.front().without_terminator()) {
    llvm::SmallSetVector<Operation *, 2> from;
    for (Value operand : op.getOperands())
      if (dependsOnCotangent(operand))
        from.insert_range(origins.at(operand.getDefiningOp()));
    if (isa<graph::CotangentOp>(op)) {
      from.insert(latest = &op);
      for (Value intercepted : op.getOperands())
        targets.try_emplace(intercepted);
    }
    auto handover = dyn_cast<graph::BackpropagateOp>(op);
    if (handover && from.empty() && latest)
      from.insert(latest);
    if (from.empty() && !handover)
      continue;
    for (Operation *origin : handover ? from.getArrayRef() : ArrayRef<Operation *>())
      for (Value intercepted : origin->getOperands())
        targets[intercepted].push_back(handover.getTarget());
    own.insert(&op);
    origins[&op] = std::move(from);
  }
}

SmallVector<Value, 2> GradientFlow::next(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op || !isFloat(value) || !hasDerivative(op))
    return targets.lookup(value);
  auto differentiable = dyn_cast<graph::Differentiable>(op);
  SmallVector<Value, 2> operands;
  for (auto [number, operand] : llvm::enumerate(op->getOperands()))
    if (isFloat(operand) && (!differentiable || differentiable.passesGradient(number)))
      operands.push_back(operand);
  return operands;
}

SmallVector<Value, 2> GradientFlow::lacking(Value value) const {
  Operation *op = value.getDefiningOp();
  if (!op || !isFloat(value) || hasDerivative(op))
    return {};
  ValueRange operands =
      targets.contains(value) ? cast<graph::InterceptOp>(op).getLacking() : op->getOperands();
  return llvm::filter_to_vector<2>(operands, isFloat);
}

llvm::SetVector<Value> GradientFlow::upstreamOf(Value value) const {
  llvm::SetVector<Value> reached;
  reached.insert(value);
  for (size_t index = 0; index < reached.size(); ++index)
    reached.insert_range(next(reached[index]));
  return reached;
}

} // namespace berth::autodiff
