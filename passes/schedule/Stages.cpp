#include "passes/schedule/Stages.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace berth::schedule {

SmallVector<Value> Stage::inputsIn(plan::LaunchOp whole) const {
  auto values = llvm::to_vector_of<Value>(whole.getInputs());
  llvm::append_range(values, whole.getResults());
  return llvm::map_to_vector(inputs, [&](unsigned input) { return values[input]; });
}

SmallVector<Value> Stage::resultsIn(plan::LaunchOp whole) const {
  return llvm::map_to_vector(results,
                             [&](unsigned result) -> Value { return whole.getResult(result); });
}

namespace {

class StageBuilder {
public:
  explicit StageBuilder(plan::FusedOp whole)
      : whole(whole), signature(whole.getSignature()), loops(whole.getRows()) {
    llvm::append_range(loops, whole.getLanes());
    for (plan::StoreOp store : whole.getOps<plan::StoreOp>())
      stores.try_emplace(store.getValue(), store);
    // A small result, such as a mean, is not worth a stage of its own.
    for (Operation &op : *whole.getBody()) {
      unsigned level = 0;
      for (Value operand : op.getOperands()) {
        plan::StoreOp store = stores.lookup(operand);
        bool steps = store && !isa<plan::StoreOp>(op) && isFull(store) &&
                     operand.getDefiningOp()->getNumOperands() > 0;
        level = std::max(level, levels.lookup(operand.getDefiningOp()) + (steps ? 1 : 0));
      }
      levels[&op] = level;
      stageCount = std::max(stageCount, isa<plan::StoreOp>(op) ? level + 1 : 0);
    }
  }

  Stage build(unsigned level) {
    // The ops that this level's stores need, back to what earlier levels have stored.
    llvm::SetVector<Operation *> needed;
    for (plan::StoreOp store : whole.getOps<plan::StoreOp>())
      if (levels.lookup(store) == level)
        needed.insert(store);
    for (size_t next = 0; next < needed.size(); ++next)
      if (!earlierStore(needed[next], level))
        for (Value operand : needed[next]->getOperands())
          needed.insert(operand.getDefiningOp());

    bool needsLanes = llvm::any_of(needed, [&](Operation *op) {
      auto store = dyn_cast<plan::StoreOp>(op);
      return store ? !isFull(store) : isa<plan::ReduceOp>(op) && !earlierStore(op, level);
    });
    ArrayRef<Size> lanes = needsLanes ? whole.getLanes() : ArrayRef<Size>();
    ImplicitLocOpBuilder b(whole.getLoc(), whole.getContext());
    Stage stage = {plan::FusedOp::create(b, "stage", signature,
                                         ArrayRef(loops).drop_back(lanes.size()), lanes),
                   {},
                   {}};
    b.setInsertionPointToEnd(&stage.kernel->getBodyRegion().emplaceBlock());
    IRMapping copies;
    for (Operation &op : *whole.getBody())
      if (needed.contains(&op))
        copy(&op, earlierStore(&op, level), b, copies, stage);

    auto tensors = llvm::to_vector(signature.getInputs());
    llvm::append_range(tensors, signature.getResults());
    stage.kernel->setSignature(b.getFunctionType(
        llvm::map_to_vector(stage.inputs, [&](unsigned input) { return tensors[input]; }),
        llvm::map_to_vector(stage.results, [&](unsigned i) { return signature.getResult(i); })));
    ArrayRef<Size> counts = plan::countsOf(whole);
    plan::addCounts(*stage.kernel, counts);
    llvm::append_range(stage.inputs, llvm::seq<unsigned>(signature.getNumInputs() - counts.size(),
                                                         signature.getNumInputs()));
    return stage;
  }

  unsigned stageCount = 0;

private:
  bool isFull(plan::StoreOp store) const {
    return cast<TensorType>(signature.getResult(store.getDestination())).getNumElements() ==
           llvm::product_of(loops);
  }

  /// Where an earlier level has put an op's result, unless the op needs nothing to run again.
  plan::StoreOp earlierStore(Operation *op, unsigned level) const {
    if (op->getNumResults() != 1 || op->getNumOperands() == 0 || levels.lookup(op) >= level)
      return {};
    return stores.lookup(op->getResult(0));
  }

  static int64_t place(SmallVectorImpl<unsigned> &tensors, unsigned tensor) {
    if (!llvm::is_contained(tensors, tensor))
      tensors.push_back(tensor);
    return llvm::find(tensors, tensor) - tensors.begin();
  }

  void copy(Operation *op, plan::StoreOp earlier, ImplicitLocOpBuilder &b, IRMapping &copies,
            Stage &stage) const {
    if (earlier) {
      int64_t source = place(stage.inputs, signature.getNumInputs() + earlier.getDestination());
      Value loaded = plan::LoadOp::create(b, earlier.getValue().getType(), source,
                                          earlier.getStrides(), 0, Value(), Value());
      return copies.map(op->getResult(0), loaded);
    }
    Operation *clone = b.clone(*op, copies);
    if (auto load = dyn_cast<plan::LoadOp>(clone))
      load.setSource(place(stage.inputs, load.getSource()));
    else if (auto store = dyn_cast<plan::StoreOp>(clone))
      store.setDestination(place(stage.results, store.getDestination()));
  }

  plan::FusedOp whole;
  FunctionType signature;
  Shape loops;
  DenseMap<Value, plan::StoreOp> stores;
  /// How many large results lie on the longest path to each op.
  DenseMap<Operation *, unsigned> levels;
};

} // namespace

SmallVector<Stage, 0> stagesOf(plan::KernelOpInterface kernel) {
  auto fused = dyn_cast<plan::FusedOp>(*kernel);
  if (!fused || kernel.getSignature().getNumResults() < 2)
    return {};
  StageBuilder builder(fused);
  SmallVector<Stage, 0> stages;
  for (unsigned level = 0; builder.stageCount > 1 && level < builder.stageCount; ++level)
    stages.push_back(builder.build(level));
  return stages;
}

} // namespace berth::schedule
