// HoistUpdates: moves each update of state up into backward, so that its gradient dies early.
//
// Expects: entries of launches and loops, without buffers.
// Ensures: an update follows the last launch that makes its gradient or reads its old weight.
//   Nothing moves up past the boundary, a check, or either end of a loop. Nothing runs twice.
// Method: after the updates, launches that free memory move up, and those that take memory move
//   down to their first reader, wherever that does not raise the peak.

#define GEN_PASS_DEF_HOISTUPDATES
#include "passes/Passes.h"
#include "passes/schedule/EntryDataflow.h"
#include "passes/schedule/EntryOrder.h"
#include "passes/solvers/Reorder.h"

using namespace mlir;

namespace berth::schedule {
namespace {

/// Enough for the scalars that a step size is made from.
constexpr int64_t smallBytes = 64;

struct HoistUpdates : impl::HoistUpdatesBase<HoistUpdates> {
  void transform() override {
    SymbolTableCollection symbols;
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      // Targets differ here only in their alignment.
      EntryDataflow described = describeEntry(entry, Target(), /*withSpares=*/false, symbols);
      arrange(entry, described.tasks,
              solvers::reorder(described.flow, described.updates, smallBytes));
    }
  }
};

} // namespace
} // namespace berth::schedule
