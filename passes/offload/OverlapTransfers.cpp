// OverlapTransfers: starts transfers early and waits for them late, as far as memory allows.
//
// Expects: live ranges, and transfers without waits. Live ranges must be computed again afterwards.
// Ensures: each transfer has a wait. A fetch starts soon enough to have arrived when it is needed,
//   and a store is waited for once it should have left, unless that would put more than `limit`
//   bytes in use at once.
// Method: the link takes transfers in order, so a pass from the end gives each the latest time at
//   which it can start. Then each, from the first on, takes what room is left.

#define GEN_PASS_DEF_OVERLAPTRANSFERS
#include "dialects/plan/PlanQueries.h"
#include "passes/Passes.h"
#include "passes/schedule/CostModel.h"
#include "passes/schedule/Transfers.h"

using namespace mlir;

namespace berth::offload {
namespace {

/// Links are often slower than the cost model has them: a cold disk, or a shared bus.
constexpr double caution = 4;
/// No transfer spans more launches, which bounds this pass's time and the runtime's queue.
constexpr int64_t longestSpan = 512;

struct Transfer {
  plan::TransferOp kernel;
  double seconds;
  /// Positions of launches: its own, and those before which it is to start and be waited for.
  int64_t position, start, wait;
  double latestStart = 0;

  bool isFetch() { return kernel.getMotion() == plan::Motion::fetch; }
};

class Overlapper {
public:
  Overlapper(plan::EntryOp entry, kernels::KernelTable &kernels, Target target, int64_t limit)
      : entry(entry), kernels(kernels), limit(limit),
        launches(llvm::to_vector(entry.getOps<plan::LaunchOp>())), live(liveBytes(entry)) {
    SymbolTableCollection symbols;
    DenseMap<Attribute, double> secondsOf;
    for (auto [position, launch] : llvm::enumerate(launches)) {
      auto now = static_cast<int64_t>(position);
      positions[launch] = now;
      auto [known, isNew] = secondsOf.try_emplace(launch.getKernelAttr());
      if (isNew)
        known->second = schedule::estimateSeconds(kernels.kernelOf(launch), target, symbols);
      times.push_back(times.back() + known->second);
      for (Value buffer : launch.getDestinations())
        writers[placeOf(buffer)].push_back(now);
      if (plan::TransferOp kernel = transferOf(launch, kernels.symbols))
        transfers.push_back(
            {kernel, caution * schedule::linkSeconds(kernel, target), now, now, now + 1});
    }
  }

  void run() {
    double next = times.back();
    for (Transfer &transfer : llvm::reverse(transfers)) {
      double due = transfer.isFetch() ? std::min(next, times[transfer.position]) : next;
      next = transfer.latestStart = due - transfer.seconds;
    }
    double linkFreeAt = 0;
    for (Transfer &transfer : transfers) {
      if (transfer.isFetch())
        startEarly(transfer);
      linkFreeAt = std::max(linkFreeAt, times[transfer.start]) + transfer.seconds;
      transfer.wait = latestWait(transfer);
      if (!transfer.isFetch())
        waitLate(transfer,
                 std::min(linkFreeAt, times[transfer.start] + caution * transfer.seconds));
      waits[launches[transfer.position]] = transfer.wait;
    }
    rewrite();
  }

private:
  /// The allocation or the binding.
  static const void *placeOf(Value bufferOrRead) {
    Operation *op = bufferOrRead.getDefiningOp();
    if (auto bound = dyn_cast<plan::BoundOp>(op))
      return bound.getBindingAttr().getAsOpaquePointer();
    if (auto read = dyn_cast<plan::ReadOp>(op))
      return read.getBindingAttr().getAsOpaquePointer();
    return op;
  }

  bool takeRoom(int64_t position, int64_t bytes) {
    if (live[position] + bytes > limit)
      return false;
    live[position] += bytes;
    return true;
  }

  void startEarly(Transfer &fetch) {
    plan::LaunchOp launch = launches[fetch.position];
    int64_t earliest = std::max(lastFetchStart, fetch.position - longestSpan);
    if (auto store = launch.getInputs().front().getDefiningOp<plan::LaunchOp>())
      earliest = std::max(earliest, waits.at(store));
    // A copy that goes straight into a binding would replace what is still in use there.
    if (!launch.getDestinations().front().getDefiningOp<plan::AllocOp>())
      return;
    while (fetch.start > earliest && times[fetch.start] > fetch.latestStart &&
           takeRoom(fetch.start - 1, bytesOf(fetch.kernel)))
      --fetch.start;
    if (fetch.start < fetch.position)
      lastFetchStart = fetch.start;
  }

  /// The first launch that reads the copy, or writes where either end lies.
  int64_t latestWait(const Transfer &transfer) {
    plan::LaunchOp launch = launches[transfer.position];
    int64_t latest = std::min<int64_t>(transfer.position + longestSpan, std::ssize(launches));
    for (Operation *user : launch->getUsers())
      latest = std::min(latest, positions.lookup_or(user, latest));
    Value source = launch.getInputs().front();
    Value buffer = bufferOf(source);
    ArrayRef<int64_t> changes = writers[placeOf(buffer ? buffer : source)];
    const int64_t *next = llvm::upper_bound(changes, transfer.position);
    return next != changes.end() ? std::min(latest, *next) : latest;
  }

  void waitLate(Transfer &store, double leftAt) {
    int64_t latest = std::exchange(store.wait, store.position + 1);
    Value buffer = bufferOf(launches[store.position].getInputs().front());
    auto alloc = buffer ? buffer.getDefiningOp<plan::AllocOp>() : nullptr;
    int64_t freedAt = alloc ? alloc.getLiveAttr()[1] : latest;
    while (store.wait < latest && times[store.wait] < leftAt &&
           (store.wait < freedAt || takeRoom(store.wait, bytesOf(store.kernel))))
      ++store.wait;
  }

  /// At each position come the waits, which free memory, and then the starts.
  void rewrite() {
    std::vector<SmallVector<Transfer *, 0>> waitsAt(launches.size() + 1), startsAt(waitsAt.size());
    for (Transfer &transfer : transfers) {
      waitsAt[transfer.wait].push_back(&transfer);
      if (transfer.start < transfer.position)
        startsAt[transfer.start].push_back(&transfer);
    }
    Operation *end = entry.front().getTerminator();
    OpBuilder b(end);
    auto append = [&](plan::LaunchOp launch) {
      for (Value buffer : llvm::drop_begin(launch.getOperands(), launch.getInputs().size()))
        if (placed.insert(buffer).second)
          buffer.getDefiningOp()->moveBefore(end);
      launch->moveBefore(end);
      placed.insert_range(launch.getResults());
    };
    auto arrive = [&](size_t position) {
      for (Transfer *transfer : waitsAt[position]) {
        plan::LaunchOp start = launches[transfer->position];
        schedule::launchTransfer(b, kernels, plan::Motion::wait, transfer->kernel.getSpace(),
                                 {start.getInputs().front(), start.getResult(0)});
      }
      for (Transfer *transfer : startsAt[position])
        append(launches[transfer->position]);
    };
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(entry.front()))) {
      if (auto launch = dyn_cast<plan::LaunchOp>(op)) {
        arrive(positions.at(launch));
        if (launch.getNumResults() == 0 || !placed.contains(launch.getResult(0)))
          append(launch);
      } else if (isa<plan::BoundaryOp>(op)) {
        op->moveBefore(end);
      }
    }
    arrive(launches.size());
    for (auto write : llvm::to_vector(entry.getOps<plan::WriteOp>()))
      write->moveBefore(end);
  }

  plan::EntryOp entry;
  kernels::KernelTable &kernels;
  int64_t limit;
  SmallVector<plan::LaunchOp> launches;
  std::vector<int64_t> live;
  /// When each launch starts, if nothing waits, and when the last one ends.
  std::vector<double> times = {0};
  std::vector<Transfer> transfers;
  DenseMap<Operation *, int64_t> positions;
  DenseMap<Operation *, int64_t> waits;
  DenseMap<const void *, SmallVector<int64_t, 2>> writers;
  DenseSet<Value> placed;
  int64_t lastFetchStart = 0;
};

struct OverlapTransfers : impl::OverlapTransfersBase<OverlapTransfers> {
  using OverlapTransfersBase::OverlapTransfersBase;

  void transform() override {
    if (getOperation().getOps<plan::TransferOp>().empty())
      return;
    kernels::KernelTable kernels(getOperation());
    Target machine = {.kind = target, .threads = threads, .capability = capability};
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      if (failed(requireLiveRanges(entry)))
        return signalPassFailure();
      Overlapper(entry, kernels, machine, limit).run();
    }
  }
};

} // namespace
} // namespace berth::offload
