// ComputeLiveness: finds the launches during which each buffer of the arena is in use.
//
// Expects: buffers assigned.
// Ensures: each plan.alloc is live from the first launch that writes it to the last that reads any
//   tensor in it.

#define GEN_PASS_DEF_COMPUTELIVENESS
#include "dialects/plan/PlanQueries.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::buffers {
namespace {

struct ComputeLiveness : impl::ComputeLivenessBase<ComputeLiveness> {
  void transform() override {
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      DenseMap<Value, std::array<int64_t, 2>> ranges;
      int64_t now = 0;
      for (auto launch : entry.getOps<plan::LaunchOp>()) {
        for (Value operand : launch.getOperands()) {
          Value buffer = isa<plan::BufferType>(operand.getType()) ? operand : bufferOf(operand);
          if (buffer)
            ranges.try_emplace(buffer, std::array{now, now}).first->second[1] = now + 1;
        }
        ++now;
      }
      for (auto alloc : entry.getOps<plan::AllocOp>())
        alloc.setLive(ranges[alloc]);
    }
  }
};

} // namespace
} // namespace berth::buffers
