// Rematerialize: drops tensors and computes them again, until at most `limit` bytes are live.
//
// Expects: entries of launches and loops, without buffers.
// Ensures: the fastest schedule found within the limit, or an error. Results keep their bits: a
//   clone runs the same kernel on the same values, so it also draws the same random numbers. Checks
//   and launches that write a binding run once, and no state changes while a clone still reads it.
//   With `offload`, a tensor may instead be stored and fetched again, as state that is away may be.
// Method: see solvers/ScheduleSearch.cpp.
// Order: launches are not pure, so CSE cannot merge the clones back.

#define GEN_PASS_DEF_REMATERIALIZE
#include "passes/schedule/Rematerialize.h"

#include "passes/Passes.h"
#include "passes/schedule/CostModel.h"
#include "passes/schedule/EntryDataflow.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/solvers/ScheduleSearch.h"

using namespace mlir;

namespace berth::schedule {
/// The work that may be redone, in forward passes: none, one, and as many as are worth trying.
constexpr std::array<int64_t, 3> redonePasses = {0, 1, 4};

/// The search adds costs up, whereas transfers overlap arithmetic. So each is charged what a little
/// more traffic would add to the time: next to nothing while the link is idle. Returns the charges.
static std::vector<int64_t> chargeForTransfers(solvers::Dataflow &flow,
                                               const DenseMap<int, Traffic> &traffic,
                                               double computing, const Target &target) {
  std::vector<int64_t> charges(flow.nodes.size());
  if (traffic.empty())
    return charges;
  double moving = 0;
  for (int node = 0; node < std::ssize(flow.nodes); ++node)
    if (auto own = traffic.find(node); own != traffic.end() && !flow.nodes[node].isSpare)
      moving += own->second.seconds();
  double more = std::max(moving, computing / 2);
  double rate = (overlappedSeconds(computing, moving + more, target) -
                 overlappedSeconds(computing, moving, target)) /
                more;
  for (const auto &[node, own] : traffic)
    flow.nodes[node].cost += charges[node] =
        std::llround(rate * own.seconds() * nanosecondsPerSecond);
  return charges;
}

Schedules::Schedules(plan::EntryOp entry, Target target, Reach reach) {
  SymbolTableCollection symbols;
  EntryDataflow described = describeEntry(entry, target, /*withSpares=*/true, symbols);
  tasks = std::move(described.tasks);
  trafficOfTasks = std::move(described.traffic);
  flopsOfForward = described.forwardFlops;
  auto limits = llvm::map_to_vector(redonePasses, [&](int64_t passes) {
    return std::max<int64_t>(0, passes * described.forwardFlops - described.redoneFlops);
  });
  if (reach != Reach::All)
    limits = {limits[reach == Reach::Free ? 0 : 1]};
  double highestPrice = reach == Reach::All ? solvers::absurdPrice : 1;
  double seconds = estimateSeconds(entry, target, symbols);
  std::vector<int64_t> charges =
      chargeForTransfers(described.flow, trafficOfTasks, seconds, target);
  std::optional<int64_t> firstCharged;
  for (solvers::Schedule &schedule :
       solvers::searchSchedules(described.flow, limits, highestPrice)) {
    int64_t charged = 0;
    for (int node : schedule.order)
      charged += charges[node];
    firstCharged = firstCharged.value_or(charged);
    int64_t extraCost = schedule.extraCost - (charged - *firstCharged);
    points.push_back({schedule.peak,
                      seconds + static_cast<double>(extraCost) / nanosecondsPerSecond,
                      described.redoneFlops + schedule.extraFlops});
    orders.push_back(std::move(schedule.order));
  }
}

Traffic Schedules::trafficOf(size_t point) const {
  Traffic total;
  for (int task : trafficOfTasks.empty() ? ArrayRef<int>() : ArrayRef(orders[point]))
    if (auto own = trafficOfTasks.find(task); own != trafficOfTasks.end())
      total.add(own->second);
  return total;
}

void Schedules::apply(size_t point, plan::EntryOp entryOrItsClone) const {
  if (point > 0)
    arrange(entryOrItsClone, tasks, orders[point]);
}

namespace {

struct Rematerialize : impl::RematerializeBase<Rematerialize> {
  using RematerializeBase::RematerializeBase;

  void transform() override {
    for (auto entry : getOperation().getOps<plan::EntryOp>())
      if (failed(fit(entry)))
        return signalPassFailure();
  }

  LogicalResult fit(plan::EntryOp entry) {
    Target machine = {.kind = target, .offload = offload};
    Schedules schedules(entry, machine);
    ArrayRef<Schedules::Point> points = schedules.frontier();
    int64_t least = points.back().peakBytes;
    int64_t maximum = limit == 0 ? least : limit;
    if (maximum < least)
      return emitError(entry.getLoc())
             << "no schedule of @" << entry.getSymName() << " was found "
             << "within " << maximum << " bytes; the best needs " << least;
    const auto *fastest = std::ranges::min_element(points, {}, [&](const Schedules::Point &point) {
      double moving = schedules.trafficOf(&point - points.begin()).seconds();
      return std::pair(point.peakBytes > maximum,
                       overlappedSeconds(point.seconds, moving, machine));
    });
    schedules.apply(fastest - points.begin(), entry);
    return success();
  }
};

} // namespace
} // namespace berth::schedule
