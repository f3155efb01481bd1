#include "passes/schedule/EntryOrder.h"

#include "dialects/Origin.h"
#include "passes/kernels/KernelTable.h"
#include "passes/schedule/Stages.h"
#include "passes/schedule/Transfers.h"

using namespace mlir;

namespace berth::schedule {

bool isOpenLoop(Operation *op) {
  return isa<plan::LoopOp>(op) &&
         op->walk([](plan::BoundaryOp) { return WalkResult::interrupt(); }).wasInterrupted();
}

SmallVector<Operation *> scheduledOps(Block &block) {
  SmallVector<Operation *> ops;
  for (Operation &op : block) {
    if (!isa<plan::ReadOp, plan::WriteOp>(op))
      ops.push_back(&op);
    if (isOpenLoop(&op))
      ops.append(scheduledOps(*cast<plan::LoopOp>(op).getBody()));
  }
  return ops;
}

void forEachInput(Operation *op, function_ref<void(OpOperand &)> visit) {
  op->walk<WalkOrder::PreOrder>([&](Operation *user) {
    for (OpOperand &use : user->getOpOperands())
      if (user == op || !op->isAncestor(use.get().getParentBlock()->getParentOp()))
        visit(use);
  });
}

namespace {

/// An op to put in place, and the values of the entry as it was that its results stand for.
struct Step {
  Operation *op;
  SmallVector<Value> originals;
};

/// Makes the ops that redo work. They read the original values.
class Repeater {
public:
  explicit Repeater(plan::EntryOp entry) : entry(entry) {}

  Step repeat(Operation *original, int stage) {
    OpBuilder b(original);
    Step step = stage == Task::whole ? Step{b.clone(*original), original->getResults()}
                                     : launchStage(b, cast<plan::LaunchOp>(original), stage);
    step.op->walk([&](Operation *op) {
      if (isa<plan::LaunchOp, plan::LoopOp>(op))
        op->setAttr(plan::redoneAttribute, b.getUnitAttr());
    });
    return step;
  }

  Step transfer(Operation *original, Task::Spill spill) {
    OpBuilder b(original);
    Value value = original->getResult(spill.result);
    bool isStore = spill.motion == plan::Motion::store;
    plan::LaunchOp launch =
        launchTransfer(b, table(), spill.motion, spill.space, isStore ? value : stored.at(value));
    launch->setLoc(locationOf(value));
    if (isStore)
      stored[value] = launch.getResult(0);
    return {launch, {isStore ? launch.getResult(0) : value}};
  }

private:
  kernels::KernelTable &table() {
    return kernels ? *kernels : kernels.emplace(entry->getParentOfType<ModuleOp>());
  }

  Step launchStage(OpBuilder &b, plan::LaunchOp whole, int number) {
    auto [known, fresh] = stages.try_emplace(whole.getKernelAttr());
    if (fresh)
      known->second = stagesOf(table().kernelOf(whole));
    const Stage &stage = known->second[number];
    SmallVector<Value> results = stage.resultsIn(whole);
    Location loc = withResults(whole.getLoc(), llvm::map_to_vector(results, locationOf));
    return {table().launch(b, loc, stage.kernel.get()->clone(), stage.inputsIn(whole)), results};
  }

  plan::EntryOp entry;
  std::optional<kernels::KernelTable> kernels;
  DenseMap<Attribute, SmallVector<Stage, 0>> stages;
  DenseMap<Value, Value> stored;
};

} // namespace

void arrange(plan::EntryOp entry, ArrayRef<Task> tasks, ArrayRef<int> order) {
  SmallVector<Operation *> originals = scheduledOps(entry.front());
  auto writes = llvm::to_vector(entry.getOps<plan::WriteOp>());

  // Repeat first, while every op still names the original values.
  Repeater repeater(entry);
  std::vector<Step> steps;
  std::vector<bool> seen(originals.size());
  for (int task : order) {
    auto [position, stage, spill] = tasks[task];
    Operation *op = originals[position];
    if (spill) {
      steps.push_back(repeater.transfer(op, *spill));
      continue;
    }
    steps.push_back(seen[position] ? repeater.repeat(op, stage) : Step{op, op->getResults()});
    seen[position] = true;
  }

  IRMapping latest;
  auto rename = [&](OpOperand &use) { use.set(latest.lookupOrDefault(use.get())); };
  for (auto &[op, standsFor] : steps) {
    op->moveBefore(op->getBlock(), op->getBlock()->end());
    if (isOpenLoop(op))
      llvm::for_each(op->getOpOperands(), rename);
    else
      forEachInput(op, rename);
    latest.map(standsFor, op->getResults());
  }
  for (plan::WriteOp write : writes) {
    rename(write.getValueMutable());
    write->moveBefore(entry.front().getTerminator());
  }
}

} // namespace berth::schedule
