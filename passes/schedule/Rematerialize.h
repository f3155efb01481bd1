// Schedules: the ways to run an entry that trade time for memory, found without knowing a budget.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/schedule/Traffic.h"

namespace berth::schedule {

/// Which part of the frontier is wanted. The less, the sooner it is found.
enum class Reach : uint8_t {
  Free,  ///< The schedules that redo no FLOPs.
  Cheap, ///< Those that give at most about 1% of their time for each 1% of their peak.
  All,
};

class Schedules {
public:
  struct Point {
    /// The most bytes of the arena that are live at once, before packing.
    int64_t peakBytes;
    /// By the cost model, without transfers.
    double seconds;
    int64_t redoneFlops;
  };

  /// `entry` lies in its module, and is made of launches and loops, without buffers.
  Schedules(plan::EntryOp entry, Target target, Reach reach = Reach::All);

  /// The first is the entry as it is, and peaks fall from there. A point that is slower than a
  /// smaller one is here only if it redoes no FLOPs, or at most one forward pass, and that one
  /// more.
  llvm::ArrayRef<Point> frontier() const { return points; }

  Traffic trafficOf(size_t point) const;

  /// The FLOPs of one forward pass.
  int64_t forwardFlops() const { return flopsOfForward; }

  /// Reorders and clones launches, in the entry or in a clone of it as it was. It must lie in a
  /// module with its kernels, which may gain some.
  void apply(size_t point, plan::EntryOp entryOrItsClone) const;

private:
  std::vector<Point> points;
  std::vector<Task> tasks;
  llvm::DenseMap<int, Traffic> trafficOfTasks;
  /// For each point, positions in `tasks`.
  std::vector<std::vector<int>> orders;
  int64_t flopsOfForward;
};

} // namespace berth::schedule
