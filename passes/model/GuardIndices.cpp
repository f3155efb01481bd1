// GuardIndices: makes an index out of range an error instead of a wrong result.
//
// Expects: a model as the user wrote it, so that errors point at the user's ops.
// Ensures: a graph.check_index precedes the first lookup by each tensor of indices. Each
//   graph.nonzero has its count checked, and a graph.set_size if its size is new.

#define GEN_PASS_DEF_GUARDINDICES
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Layers.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Passes.h"

#include <set>

using namespace mlir;

namespace berth::model {
namespace {

void guardCounts(func::FuncOp entry) {
  llvm::SmallPtrSet<const Atom *, 8> known(llvm::from_range,
                                           bounded::atomsIn(entry.getArgumentTypes()));
  for (auto op : entry.getOps<graph::NonzeroOp>()) {
    graph::ExprBuilder b(op);
    graph::Expr count = graph::countTrue(b.of(op.getMask()));
    auto require = [&](Value number, int64_t lowest, int64_t highest, const Twine &what) {
      graph::CheckIndexOp::create(b, number, lowest, highest + 1, IntegerAttr())
          ->setAttr(plan::messageAttribute,
                    b.getStringAttr("the count of a mask's true elements is not " + what));
    };
    Size size = elementsOf(op);
    const Atom *atom = size.atom();
    if (!atom || atom->kind != Atom::Kind::Symbol || !known.insert(atom).second) {
      require(count - count.number(size), 0, 0, size.name());
      continue;
    }
    if (atom->lowest > 0 || atom->highest < maxElementsOf(op.getMask()))
      require(count, atom->lowest, atom->highest, "within " + atom->text);
    graph::SetSizeOp::create(b, size, count);
  }
}

struct GuardIndices : impl::GuardIndicesBase<GuardIndices> {
  void transform() override {
    for (auto entry : getOperation().getOps<func::FuncOp>())
      guardCounts(entry);

    std::set<std::tuple<const void *, int64_t, std::optional<int64_t>>> checked;
    getOperation().walk([&](graph::Indexing lookup) {
      auto [indices, bound, allowed] = lookup.getIndexRange();
      if (!checked.emplace(indices.getAsOpaquePointer(), bound.key(), allowed).second)
        return;
      OpBuilder builder(lookup);
      graph::CheckIndexOp::create(builder, lookup.getLoc(), indices, 0, bound,
                                  allowed ? builder.getI64IntegerAttr(*allowed) : IntegerAttr());
    });
  }
};

} // namespace
} // namespace berth::model
