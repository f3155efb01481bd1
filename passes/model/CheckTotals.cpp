// CheckTotals: rejects a model so large that counting its bytes or FLOPs could overflow.
//
// Expects: backward appended, and layers expanded, so that all FLOPs are those of routines.
// Ensures: both totals leave room in 64 bits for whatever later passes copy or redo.

#define GEN_PASS_DEF_CHECKTOTALS
#include "passes/Passes.h"

using namespace mlir;

namespace berth::model {
namespace {

constexpr double maxBytes = 0x1p56;
constexpr double maxFlops = 0x1p59;

struct CheckTotals : impl::CheckTotalsBase<CheckTotals> {
  void transform() override {
    double bytes = 0;
    double flops = 0;
    WalkResult walked = getOperation().walk<WalkOrder::PreOrder>([&](Operation *op) -> WalkResult {
      if (auto entry = dyn_cast<func::FuncOp>(op)) {
        flops = 0;
        for (Value input : entry.getArguments())
          bytes += static_cast<double>(bytesOf(input));
      }
      if (isa<graph::ParameterOp, graph::BufferOp>(op))
        bytes += static_cast<double>(bytesOf(op->getAttrOfType<TypeAttr>("type").getValue()));
      for (Value result : op->getResults())
        bytes += static_cast<double>(bytesOf(result));
      if (auto routine = dyn_cast<graph::Routine>(op))
        flops += routine.getRoutineCall().flops;
      if (bytes <= maxBytes && flops <= maxFlops)
        return success();
      return emitError(op->getLoc())
             << (bytes > maxBytes ? "with this op, the tensors pass the limit of 2^56 bytes in all"
                                  : "with this op, a step passes the limit of 2^59 FLOPs");
    });
    if (walked.wasInterrupted())
      signalPassFailure();
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace berth::model
