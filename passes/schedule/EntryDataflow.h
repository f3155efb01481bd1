// EntryDataflow: an entry as the schedulers see it, with the memory that assign-buffers will give.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/solvers/Dataflow.h"

namespace berth::schedule {

inline constexpr double nanosecondsPerSecond = 1e9;

struct EntryDataflow {
  /// Costs are in nanoseconds, over all iterations of any loop.
  solvers::Dataflow flow;
  /// For each node.
  std::vector<Task> tasks;
  /// The nodes that write a parameter, a gradient or the optimizer's state.
  std::vector<int> updates;
  int64_t forwardFlops = 0;
  /// Of the launches that are marked as redone already.
  int64_t redoneFlops = 0;
};

/// With `inStages`, a kernel that has stages is redone by them, as spare nodes.
EntryDataflow describeEntry(plan::EntryOp entry, Target target, bool inStages,
                            mlir::SymbolTableCollection &symbols);

} // namespace berth::schedule
