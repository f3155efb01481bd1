// PackArena: gives each buffer an offset in the arena.
//
// Expects: live ranges.
// Ensures: buffers that are live together lie apart, at aligned offsets. Entries never run at once,
//   so each starts from offset 0, and the arena is as large as the largest needs.

#define GEN_PASS_DEF_PACKARENA
#include "passes/Passes.h"
#include "passes/solvers/Packer.h"

using namespace mlir;

namespace berth::buffers {
namespace {

struct PackArena : impl::PackArenaBase<PackArena> {
  using PackArenaBase::PackArenaBase;

  void transform() override {
    Builder b(&getContext());
    int64_t alignment = Target{target}.alignment();
    getOperation()->setAttr(plan::alignmentAttribute, b.getI64IntegerAttr(alignment));
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      std::vector<solvers::Interval> buffers;
      for (auto alloc : entry.getOps<plan::AllocOp>()) {
        ArrayRef<int64_t> live = alloc.getLive().value_or(ArrayRef<int64_t>());
        if (live.size() != 2) {
          alloc.emitOpError("has no live range yet: run compute-liveness first");
          return signalPassFailure();
        }
        int64_t size = llvm::divideCeilSigned(alloc.getBytes(), alignment) * alignment;
        buffers.push_back({live[0], live[1], size});
      }
      solvers::Packing packing = solvers::pack(buffers);
      for (auto [alloc, offset] : llvm::zip_equal(entry.getOps<plan::AllocOp>(), packing.offsets))
        alloc.setOffset(offset);
      entry.setArenaBytes(packing.height);
    }
  }
};

} // namespace
} // namespace berth::buffers
