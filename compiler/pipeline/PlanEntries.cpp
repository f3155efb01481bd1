// Entries are searched one at a time, each in a module of its own, and the largest first. That one
// usually sets the size of the arena, and those that fit in it as they are need no search at all.
// State that was sent away comes back afterwards, as far as the arena leaves room.

#include "compiler/pipeline/PlanEntries.h"

#include "compiler/pipeline/Search.h"
#include "compiler/pipeline/SettleState.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/kernels/KernelTable.h"
#include "passes/kernels/Places.h"

#include "mlir/IR/BuiltinOps.h"

#include <numeric>

using namespace mlir;

namespace berth::pipeline {
namespace {

using Module = OwningOpRef<ModuleOp>;

int64_t computedBytes(plan::EntryOp entry) {
  int64_t bytes = 0;
  for (Operation &op : entry.front())
    for (Value result : op.getResults())
      bytes += bytesOf(result);
  return bytes;
}

/// A copy of the model with no other entry.
Module isolate(plan::EntryOp entry) {
  auto model = entry->getParentOfType<ModuleOp>();
  Module alone = model.cloneWithoutRegions();
  Block &body = alone->getBodyRegion().emplaceBlock();
  for (Operation &op : *model.getBody())
    if (&op == entry || !isa<plan::EntryOp>(op))
      body.push_back(op.clone());
  return alone;
}

/// Moves the entries of `plans` into the first, with each distinct kernel once.
Module merge(MutableArrayRef<Scheduled> entries) {
  auto plans = llvm::map_to_vector(entries, [](Scheduled &x) { return std::move(x.packed); });
  if (plans.size() == 1)
    return std::move(plans.front());
  Module merged = plans.front()->cloneWithoutRegions();
  Block &body = merged->getBodyRegion().emplaceBlock();
  for (auto binding : plans.front()->getOps<plan::BindingOp>())
    body.push_back(binding.clone());

  kernels::KernelTable kernels(*merged);
  for (Module &plan : plans) {
    DenseMap<Attribute, StringAttr> names;
    for (auto kernel : plan->getOps<plan::KernelOpInterface>())
      names[SymbolTable::getSymbolName(kernel)] = kernels.addCopy(kernel);
    plan->walk([&](plan::LaunchOp launch) {
      launch.setKernelAttr(FlatSymbolRefAttr::get(names.at(launch.getKernelAttr().getAttr())));
    });
    // A saved block has a size only in the plan of its own entry.
    for (auto block : plan->getOps<plan::BindingOp>())
      if (block.getRole() == plan::Role::saved && bytesOf(block.getType()) > 0)
        kernels.symbols.lookup<plan::BindingOp>(block.getSymNameAttr()).setType(block.getType());
  }
  for (Module &plan : plans)
    for (auto entry : llvm::make_early_inc_range(plan->getOps<plan::EntryOp>()))
      entry->moveBefore(&body, body.end());
  return merged;
}

class Planner {
public:
  Planner(ModuleOp model, const PlanOptions &options, report::Journal *journal)
      : options(options), journal(journal), entries(llvm::to_vector(model.getOps<plan::EntryOp>())),
        plans(entries.size()), order(entries.size()) {
    kernels::Places places(model);
    for (auto binding : model.getOps<plan::BindingOp>())
      if (places.isHost(binding))
        bindingBytes += deviceBytesOf(binding, options.target.shards, options.target.alignment());
    auto sizes = llvm::map_to_vector(entries, computedBytes);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](size_t entry) {
      // How memory divides between the arena and state is for a training step to say.
      bool yields =
          options.target.movesTensors() && entries[entry].getKind() != plan::EntryKind::train;
      return std::tuple(yields, -sizes[entry], entry);
    });
  }

  /// Null if a pass failed, which has then said why.
  Module run() {
    if (failed(choose()))
      return {};
    int64_t limit = options.budget ? *options.budget - bindingBytes : taken.bytes();
    if (options.target.movesTensors() && failed(settleState(plans, options.target, taken, limit)))
      return {};
    return merge(plans);
  }

private:
  LogicalResult choose() {
    if (options.smallest)
      return planSmallest();
    if (!options.budget)
      return planAll(std::nullopt);
    int64_t limit = *options.budget - bindingBytes;
    if (failed(planAll(limit)))
      return failure();
    // One entry may have spent on its arena what another needs for its saved block.
    bool mayDoBetter = taken.bytes() > limit && entries.size() > 1 && !taken.blockBytes.empty();
    return mayDoBetter ? planSmallest() : success();
  }

  LogicalResult planAll(std::optional<int64_t> limit) {
    taken = Footprint();
    for (auto [position, entry] : llvm::enumerate(order)) {
      int64_t before = taken.bytes();
      if (failed(planEntry(entry, limit)))
        return failure();
      lastToGrow = taken.bytes() > before ? position : lastToGrow;
    }
    return success();
  }

  /// Those before the entry that turns out to need the most were squeezed in vain.
  LogicalResult planSmallest() {
    if (failed(planAll(0)))
      return failure();
    for (size_t entry : ArrayRef(order).take_front(lastToGrow))
      if (failed(planEntry(entry, 0)))
        return failure();
    return success();
  }

  LogicalResult planEntry(size_t entry, std::optional<int64_t> limit) {
    if (limit)
      limit = std::max(*limit, taken.bytes());
    plans[entry] = searchEntry(*isolate(entries[entry]), options, taken, limit, journal);
    if (!plans[entry].packed)
      return failure();
    taken.include(*plans[entry].packed, options.target);
    return success();
  }

  const PlanOptions &options;
  report::Journal *journal;
  SmallVector<plan::EntryOp> entries;
  std::vector<Scheduled> plans;
  std::vector<size_t> order;
  int64_t bindingBytes = 0;
  Footprint taken;
  size_t lastToGrow = 0; ///< A position in `order`.
};

struct PlanEntries : PassWrapper<PlanEntries, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(PlanEntries)

  PlanEntries(const PlanOptions &options, report::Journal *journal)
      : options(options), journal(journal) {}

  StringRef getName() const override { return "PlanEntries"; }

  void runOnOperation() override {
    Module chosen = Planner(getOperation(), options, journal).run();
    if (!chosen)
      return signalPassFailure();
    getOperation().getBodyRegion().takeBody(chosen->getBodyRegion());
    getOperation()->setAttrs(chosen.get()->getAttrDictionary());
  }

  PlanOptions options;
  report::Journal *journal;
};

} // namespace

std::unique_ptr<Pass> createPlanEntries(const PlanOptions &options, report::Journal *journal) {
  return std::make_unique<PlanEntries>(options, journal);
}

} // namespace berth::pipeline
