// SendAway: gives the state that may wait outside the device its home there.
//
// Expects: bound entries.
// Ensures: frozen weights are away, and so are trainable ones, the optimizer's state and the
//   accumulators if the step itself updates. What someone else's optimizer changes stays, and so do
//   accumulators that ranks sum whole. So do the smallest tensors, which would cost a transfer each
//   and save next to nothing. Ranks come before `offload`.
// Order: the search plans as if all of it stayed away. Residence then brings back what fits.

#define GEN_PASS_DEF_SENDAWAY
#include "dialects/plan/PlanQueries.h"
#include "passes/Passes.h"
#include "passes/schedule/Transfers.h"

#include <map>

using namespace mlir;

namespace berth::offload {
namespace {

/// The tensors that stay for being small are together at most this part of all.
constexpr int64_t smallShare = 1024;
/// Counts and scalars always do.
constexpr int64_t fewestElements = 16;

int64_t countOf(plan::BindingOp binding) { return llvm::product_of(binding.getType().getBounds()); }

/// It goes by elements, so that a weight and its state go together.
int64_t fewestToMove(ArrayRef<plan::BindingOp> bindings) {
  std::map<int64_t, int64_t> bytesByCount;
  for (plan::BindingOp binding : bindings)
    bytesByCount[countOf(binding)] += bytesOf(binding.getType());
  int64_t spare = llvm::sum_of(llvm::make_second_range(bytesByCount)) / smallShare;
  for (auto [count, bytes] : bytesByCount) {
    spare -= bytes;
    if (spare < 0)
      return std::max(count, fewestElements);
  }
  return fewestElements;
}

struct SendAway : impl::SendAwayBase<SendAway> {
  using SendAwayBase::SendAwayBase;

  void transform() override {
    ModuleOp model = getOperation();
    if (offload == Offload::None && shards == 1)
      return;
    auto rule = model->getAttrOfType<StringAttr>(plan::optimizerAttribute);
    bool updates = rule && rule != "none" &&
                   llvm::none_of(model.getOps<plan::EntryOp>(),
                                 [](plan::EntryOp entry) { return entry.getSavedAttr(); });
    if (shards > 1 && !updates) {
      emitError(model.getLoc()) << "ranks can divide only the state of a step that updates its own "
                                   "weights, so it needs an optimizer, and no split entry";
      return signalPassFailure();
    }
    plan::EntryOp update = updateEntry(model);
    bool sumsWhole = update && update.getAccumulationAttr().getDataParallel() && shards == 1;

    auto movable = llvm::filter_to_vector(model.getOps<plan::BindingOp>(), [&](plan::BindingOp op) {
      plan::Role role = op.getRole();
      return role == plan::Role::frozen ||
             (updates && (role == plan::Role::trainable || role == plan::Role::optimizer ||
                          (role == plan::Role::accumulator && !sumsWhole)));
    });
    int64_t fewest = fewestToMove(movable);
    for (plan::BindingOp binding : movable)
      if (countOf(binding) >= fewest)
        binding.setSpace(shards > 1 ? plan::Space::ranks : schedule::spaceOf(offload));
    if (shards > 1)
      model->setAttr(plan::ranksAttribute, Builder(model).getI64IntegerAttr(shards));
  }
};

} // namespace
} // namespace berth::offload
