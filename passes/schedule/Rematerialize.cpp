// Rematerialize: drops tensors and computes them again, until at most `limit` bytes are live.
//
// Expects: entries of launches and loops, without buffers.
// Ensures: the fastest schedule found within the limit, or an error. Results keep their bits: a
//   clone runs the same kernel on the same values, so it also draws the same random numbers. Checks
//   and launches that write a binding run once, and no state changes while a clone still reads it.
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

Schedules::Schedules(plan::EntryOp entry, Target target) {
  SymbolTableCollection symbols;
  EntryDataflow described = describeEntry(entry, target, /*inStages=*/true, symbols);
  tasks = std::move(described.tasks);
  flopsOfForward = described.forwardFlops;
  auto limits = llvm::map_to_vector(redonePasses, [&](int64_t passes) {
    return std::max<int64_t>(0, passes * described.forwardFlops - described.redoneFlops);
  });
  double seconds = estimateSeconds(entry, target, symbols);
  for (solvers::Schedule &schedule : solvers::searchSchedules(described.flow, limits)) {
    points.push_back({schedule.peak,
                      seconds + static_cast<double>(schedule.extraCost) / nanosecondsPerSecond,
                      described.redoneFlops + schedule.extraFlops});
    orders.push_back(std::move(schedule.order));
  }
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
    Schedules schedules(entry, {target});
    ArrayRef<Schedules::Point> points = schedules.frontier();
    int64_t least = points.back().peakBytes;
    int64_t maximum = limit == 0 ? least : limit;
    if (maximum < least)
      return emitError(entry.getLoc())
             << "no schedule of @" << entry.getSymName() << " was found "
             << "within " << maximum << " bytes; the best needs " << least;
    const auto *fastest = std::ranges::min_element(points, {}, [&](const Schedules::Point &point) {
      return std::pair(point.peakBytes > maximum, point.seconds);
    });
    schedules.apply(fastest - points.begin(), entry);
    return success();
  }
};

} // namespace
} // namespace berth::schedule
