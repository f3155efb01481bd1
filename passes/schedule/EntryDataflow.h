// EntryDataflow: an entry as the schedulers see it, with the memory that assign-buffers will give.

#pragma once

#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/schedule/Traffic.h"
#include "passes/solvers/Dataflow.h"

namespace berth::schedule {

inline constexpr double nanosecondsPerSecond = 1e9;

struct EntryDataflow {
  /// Costs are in nanoseconds, over all iterations of any loop.
  solvers::Dataflow flow;
  /// For each node.
  std::vector<Task> tasks;
  /// What nodes move between spaces. Their costs do not count it.
  llvm::DenseMap<int, Traffic> traffic;
  /// The nodes that write a parameter, a gradient or the optimizer's state.
  std::vector<int> updates;
  int64_t forwardFlops = 0;
  /// Of the launches that are marked as redone already.
  int64_t redoneFlops = 0;
};

/// `withSpares`, a kernel that has stages is redone by them, and tensors may be spilled if the
/// target has a place for them.
EntryDataflow describeEntry(plan::EntryOp entry, Target target, bool withSpares,
                            mlir::SymbolTableCollection &symbols);

} // namespace berth::schedule
