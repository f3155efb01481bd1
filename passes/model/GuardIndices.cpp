// GuardIndices: makes an index out of range an error instead of a wrong result.
//
// Expects: a model as the user wrote it, so that errors point at the user's ops.
// Ensures: a graph.check_index precedes the first lookup by each tensor of indices.

#define GEN_PASS_DEF_GUARDINDICES
#include "passes/Passes.h"

#include <set>

using namespace mlir;

namespace berth::model {
namespace {

struct GuardIndices : impl::GuardIndicesBase<GuardIndices> {
  void transform() override {
    std::set<std::tuple<const void *, int64_t, std::optional<int64_t>>> checked;
    getOperation().walk([&](graph::Indexing lookup) {
      auto [indices, bound, allowed] = lookup.getIndexRange();
      if (!checked.emplace(indices.getAsOpaquePointer(), bound, allowed).second)
        return;
      OpBuilder builder(lookup);
      graph::CheckIndexOp::create(builder, lookup.getLoc(), indices, 0, bound,
                                  allowed ? builder.getI64IntegerAttr(*allowed) : IntegerAttr());
    });
  }
};

} // namespace
} // namespace berth::model
