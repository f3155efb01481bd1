// InsertTransfers: fetches what launches read of state that is away, and stores what they write.
//
// Expects: entries of launches and loops, without buffers.
// Ensures: only transfers touch such a binding. A tensor is fetched once, before its first use, and
//   the schedulers may drop the copy and fetch it again. A loop within a layer reads a copy from
//   outside. One over the whole step fetches in each iteration, or it would hold every weight. A
//   store follows the last check, and every use of the value that it replaces.
//   Of state that ranks share, a transfer is `local` wherever the other ranks' parts do not matter.

#define GEN_PASS_DEF_INSERTTRANSFERS
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/buffers/DirectWrites.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/schedule/Transfers.h"

using namespace mlir;

namespace berth::offload {
namespace {

/// Stream gives a loop the location of the result that it is for, if there is one.
bool spansLayers(Operation *op) {
  return isa<plan::LoopOp>(op) && (isa<UnknownLoc>(op->getLoc()) || schedule::isOpenLoop(op));
}

class Inserter {
public:
  Inserter(plan::EntryOp entry, kernels::KernelTable &kernels)
      : entry(entry), kernels(kernels), b(entry.getContext()) {
    int64_t phase = 0;
    entry.walk<WalkOrder::PreOrder>([&](Operation *op) {
      places[op] = {places.size(), phase};
      // Each backward of a split entry is a call of its own.
      phase += isa<plan::BoundaryOp>(op) && entry.getSavedAttr() ? 1 : 0;
      if (auto launch = dyn_cast<plan::LaunchOp>(op); launch && kernels.kernelOf(launch).canFault())
        lastCheck = entry.front().findAncestorOpInBlock(*op);
    });
  }

  void run() {
    auto isAway = [&](auto op) { return bindingOf(op).isAway(); };
    auto reads = llvm::filter_to_vector(collect<plan::ReadOp>(entry), isAway);
    auto needsOwnPart = llvm::map_to_vector(reads, [&](plan::ReadOp op) { return isLocal(op); });
    buffers::OldValues oldValues(entry);
    for (plan::WriteOp write : llvm::filter_to_vector(entry.getOps<plan::WriteOp>(), isAway))
      store(write, oldValues.under(write));
    for (auto [read, local] : llvm::zip_equal(reads, needsOwnPart))
      fetch(read, local);
  }

private:
  struct Place {
    size_t position;
    int64_t phase;
  };

  plan::BindingOp bindingOf(auto op) const {
    return kernels.symbols.lookup<plan::BindingOp>(op.getBindingAttr().getAttr());
  }

  /// Each rank adds its gradient to zeros, but for its own part, and the store sums those.
  bool isSummed(plan::BindingOp binding) {
    return binding.getRole() == plan::Role::accumulator &&
           entry.getKind() != plan::EntryKind::update;
  }

  bool isLocal(plan::ReadOp read) {
    plan::BindingOp binding = bindingOf(read);
    return binding.getSpace() == plan::Space::ranks && (isSummed(binding) || staysPut(read, read));
  }

  /// Whether each element of `value` goes only to the same element of state that divides as the
  /// `source` does.
  bool staysPut(Value value, plan::ReadOp source) {
    return llvm::all_of(value.getUses(), [&](OpOperand &use) {
      if (auto write = dyn_cast<plan::WriteOp>(use.getOwner())) {
        plan::BindingOp from = bindingOf(source);
        plan::BindingOp to = bindingOf(write);
        return to.getSpace() == plan::Space::ranks && !isSummed(to) &&
               to.getType().getNumElements() == from.getType().getNumElements() &&
               write.getOffset() / elementBytes(to.getType()) ==
                   source.getOffset() / elementBytes(from.getType());
      }
      auto launch = dyn_cast<plan::LaunchOp>(use.getOwner());
      return launch && isElementwiseIn(launch, use.getOperandNumber()) &&
             llvm::all_of(launch.getResults(), [&](Value x) { return staysPut(x, source); });
    });
  }

  bool isElementwiseIn(plan::LaunchOp launch, unsigned operand) const {
    auto kernel = dyn_cast<plan::FusedOp>(*kernels.kernelOf(launch));
    if (!kernel || !kernel.getOps<plan::ReduceOp>().empty())
      return false;
    return llvm::all_of(kernel.getOps<plan::LoadOp>(), [&](plan::LoadOp load) {
      return load.getSource() != operand ||
             (load.getOffset() == 0 && !load.getShift() &&
              llvm::all_of(kernel.getOps<plan::StoreOp>(), [&](plan::StoreOp store) {
                return store.getStrides() == load.getStrides();
              }));
    });
  }

  void store(plan::WriteOp write, ArrayRef<Value> oldValues) {
    Operation *last = write.getValue().getDefiningOp();
    auto follow = [&](Operation *op) {
      op = entry.front().findAncestorOpInBlock(*op);
      last = places.at(op).position > places.at(last).position ? op : last;
    };
    if (lastCheck)
      follow(lastCheck);
    for (Value old : oldValues)
      llvm::for_each(old.getUsers(), follow);

    b.setInsertionPointAfter(last);
    plan::BindingOp binding = bindingOf(write);
    plan::LaunchOp launch = schedule::launchTransfer(
        b, kernels, plan::Motion::store, binding.getSpace(), write.getValue(),
        binding.getSpace() == plan::Space::ranks && !isSummed(binding));
    launch->setLoc(binding.getLoc());
    places[launch] = Place(places.at(last));
    write.getValueMutable().assign(launch.getResult(0));
  }

  void fetch(plan::ReadOp read, bool local) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(read->getUses()));
    auto placeOf = [&](OpOperand *use) { return places.at(use->getOwner()); };
    std::ranges::sort(uses, {}, [&](OpOperand *use) { return placeOf(use).position; });

    plan::BindingOp binding = bindingOf(read);
    DenseMap<std::pair<void *, int64_t>, Value> copies;
    for (OpOperand *use : uses) {
      Operation *user = use->getOwner();
      while (user->getBlock() != read->getBlock() && !spansLayers(user->getParentOp()))
        user = user->getParentOp();
      // Nothing will drop a copy within a closed loop, so there each use gets its own.
      bool isScheduled = user->getParentOp() == entry || schedule::isOpenLoop(user->getParentOp());
      void *sharers = isScheduled ? static_cast<void *>(user->getBlock()) : user;
      Value &copy = copies[{sharers, placeOf(use).phase}];
      if (!copy) {
        b.setInsertionPoint(user);
        plan::LaunchOp launch = schedule::launchTransfer(
            b, kernels, plan::Motion::fetch, binding.getSpace(), read.getResult(), local);
        launch->setLoc(binding.getLoc());
        copy = launch.getResult(0);
      }
      use->set(copy);
    }
  }

  plan::EntryOp entry;
  kernels::KernelTable &kernels;
  OpBuilder b;
  DenseMap<Operation *, Place> places;
  Operation *lastCheck = nullptr;
};

struct InsertTransfers : impl::InsertTransfersBase<InsertTransfers> {
  void transform() override {
    kernels::KernelTable kernels(getOperation());
    for (auto entry : getOperation().getOps<plan::EntryOp>())
      Inserter(entry, kernels).run();
  }
};

} // namespace
} // namespace berth::offload
