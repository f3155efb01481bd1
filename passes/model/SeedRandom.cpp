// SeedRandom: makes random numbers a pure function, so that backward can redo a dropout mask.
//
// Expects: composite ops without a derivative expanded.
// Ensures: each graph.random is a graph.uniform of the buffer `random.state`, with a site number
//   of its own, or of its `draw`. An entry that draws adds one to the state's count of calls.

#define GEN_PASS_DEF_SEEDRANDOM
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/State.h"

using namespace mlir;

namespace berth::model {
namespace {

struct SeedRandom : impl::SeedRandomBase<SeedRandom> {
  void transform() override {
    AddedState added(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      auto draws = llvm::to_vector(entry.getOps<graph::RandomOp>());
      if (draws.empty())
        continue;
      graph::ExprBuilder b(draws.front());
      graph::Expr state = added.read(b, randomState, TensorType::get(Size(2), b.getI64Type()));
      // Adding (0, 1) leaves the seed alone.
      AddedState::write(state, state + state.positions(0));

      IRRewriter rewriter(&getContext());
      DenseMap<Attribute, size_t> namedSites;
      for (auto [position, draw] : llvm::enumerate(draws)) {
        Attribute name = draw.getDrawAttr();
        size_t site = name ? namedSites.try_emplace(name, position).first->second : position;
        rewriter.setInsertionPoint(draw);
        rewriter.replaceOpWithNewOp<graph::UniformOp>(draw, draw.getType(), state, site);
      }
    }
    if (failed(added.status()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
