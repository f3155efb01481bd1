// VerifyPlan: checks a finished plan, and changes nothing.
//
// Expects: a plan module whose buffers have offsets and live ranges.
// Ensures: each launch reads the values that its operands name, no access leaves its tensor, and a
//   step that faults leaves all state as it was; or else an error. Only transfers reach what is
//   away, and each is waited for before its copy is used or its source changes.
// Method: replay each entry over ranges of bytes. No code is shared with the planner, and its
//   annotations are checked instead of used, so a bug there cannot hide here.
//   A tensor is never larger than at its bounds, so the replay holds for all sizes.
// Limit: a load with a guard or a run-time shift is left to the index checks.

#define GEN_PASS_DEF_VERIFYPLAN
#include "passes/Passes.h"
#include "passes/verify/Checks.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace berth::verify {
namespace {

struct VerifyPlanPass : impl::VerifyPlanBase<VerifyPlanPass> {
  void transform() override {
    ModuleOp module = getOperation();
    auto alignment = module->getAttrOfType<IntegerAttr>(plan::alignmentAttribute);
    if (!alignment || alignment.getInt() <= 0) {
      emitError(module.getLoc(), "a plan needs a positive ") << plan::alignmentAttribute;
      return signalPassFailure();
    }

    SymbolTable symbols(module);
    for (Operation &op : module.getOps()) {
      LogicalResult checked =
          TypeSwitch<Operation *, LogicalResult>(&op)
              .Case<plan::BindingOp, plan::TransferOp>([](auto) { return success(); })
              .Case<plan::FusedOp, plan::RoutineOp>([](auto op) { return verify::checkKernel(op); })
              .Case([&](plan::EntryOp entry) {
                return verify::replayEntry(entry, symbols, alignment.getInt());
              })
              .Default([](Operation *op) { return op->emitOpError("has no place in a plan"); });
      if (failed(checked))
        signalPassFailure();
    }
    markAllAnalysesPreserved();
  }
};

} // namespace
} // namespace berth::verify
