// PackArena: gives each buffer an offset in the arena.
//
// Expects: live ranges.
// Ensures: buffers that are live together lie apart, at aligned offsets. Entries never run at once,
//   so each starts from offset 0, and the arena is as large as the largest needs. Those that are
//   away are packed likewise, in an arena of their own.

#define GEN_PASS_DEF_PACKARENA
#include "dialects/plan/PlanQueries.h"
#include "passes/Passes.h"
#include "passes/solvers/Packer.h"

using namespace mlir;

namespace berth::buffers {
namespace {

/// Returns the height.
int64_t pack(ArrayRef<plan::AllocOp> allocs, int64_t alignment) {
  std::vector<solvers::Interval> buffers;
  for (plan::AllocOp alloc : allocs)
    buffers.push_back({alloc.getLiveAttr()[0], alloc.getLiveAttr()[1],
                       llvm::divideCeilSigned(alloc.getBytes(), alignment) * alignment});
  solvers::Packing packing = solvers::pack(buffers);
  for (auto [alloc, offset] : llvm::zip_equal(allocs, packing.offsets))
    plan::AllocOp(alloc).setOffset(offset);
  return packing.height;
}

struct PackArena : impl::PackArenaBase<PackArena> {
  using PackArenaBase::PackArenaBase;

  void transform() override {
    Builder b(&getContext());
    int64_t alignment = Target{target}.alignment();
    getOperation()->setAttr(plan::alignmentAttribute, b.getI64IntegerAttr(alignment));
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      if (failed(requireLiveRanges(entry)))
        return signalPassFailure();
      auto allocs = entry.getOps<plan::AllocOp>();
      auto isAway = [](plan::AllocOp alloc) { return alloc.getAway(); };
      entry.setArenaBytes(pack(llvm::filter_to_vector(allocs, std::not_fn(isAway)), alignment));
      if (llvm::any_of(allocs, isAway))
        entry.setSpillBytes(pack(llvm::filter_to_vector(allocs, isAway), alignment));
    }
  }
};

} // namespace
} // namespace berth::buffers
