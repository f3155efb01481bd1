// TraceSamples: finds how the results of several batches join into those of all their samples.
//
// Expects: a model as the user wrote it, in which a mean can still be told.
// Ensures: the module records a Joining for each result. With `counts`, what a scalar mean divides
//   by is a result too, so that batches with uneven labels count for what they hold.

#define GEN_PASS_DEF_TRACESAMPLES
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/model/Joining.h"
#include "passes/optimizer/BatchDependence.h"

using namespace mlir;

namespace berth::model {
namespace {

using optimizer::BatchDependence;

/// For each entry, a kind and a number for each result.
constexpr llvm::StringLiteral joiningsAttribute = "plan.joinings";

SmallVector<Joining> trace(func::FuncOp entry, bool returnsCounts) {
  autodiff::GradientFlow flow(entry);
  // With no sources, a term counts whether or not it has a gradient.
  optimizer::BatchDependences dependences(entry, flow, {});
  Operation *results = entry.front().getTerminator();
  SmallVector<Joining> joinings;
  for (Value result : llvm::to_vector(results->getOperands())) {
    BatchDependence x = dependences.of(result);
    Joining &joining = joinings.emplace_back();
    auto isLikeFirst = [&](optimizer::Count count) { return count.value == x.counts[0].value; };
    if (std::optional<int64_t> axis = dependences.batchAxisOf(result))
      joining = {Joining::Rows, *axis};
    else if (rankOf(result) == 0 && x.kind == BatchDependence::Sum)
      joining.kind = Joining::Sum;
    else if (rankOf(result) == 0 && x.kind == BatchDependence::Mean && isFloat(result) &&
             llvm::all_of(x.counts, isLikeFirst))
      joining.kind = Joining::Mean;
    if (joining.kind != Joining::Mean || !returnsCounts)
      continue;

    graph::ExprBuilder b(results);
    Value count = dependences.valueOf(x.counts.front(), b);
    joining.number = entry.getNumResults();
    std::string name = "berth.count." + graph::outputName(entry, joinings.size() - 1);
    results->insertOperands(joining.number, count);
    (void)entry.insertResult(joining.number, count.getType(),
                             b.getDictionaryAttr({{graph::nameAttribute, b.getStringAttr(name)}}));
  }
  joinings.resize(entry.getNumResults(), {Joining::Count});
  return joinings;
}

struct TraceSamples : impl::TraceSamplesBase<TraceSamples> {
  using TraceSamplesBase::TraceSamplesBase;

  void transform() override {
    NamedAttrList byEntry;
    for (auto entry : getOperation().getOps<func::FuncOp>()) {
      // Training joins its loss by samples, whatever that is.
      if (!counts && entry.getNumResults() < 2)
        continue;
      Integers pairs;
      for (Joining joining : trace(entry, counts))
        pairs.append({joining.kind, joining.number});
      byEntry.append(entry.getSymNameAttr(), DenseI64ArrayAttr::get(&getContext(), pairs));
    }
    getOperation()->setAttr(joiningsAttribute, byEntry.getDictionary(&getContext()));
  }
};

} // namespace

SmallVector<Joining> joiningsOf(ModuleOp module, StringRef entry) {
  SmallVector<Joining> joinings;
  auto byEntry = module->getAttrOfType<DictionaryAttr>(joiningsAttribute);
  if (auto pairs = byEntry ? byEntry.getAs<DenseI64ArrayAttr>(entry) : nullptr)
    for (int64_t index = 0; index < pairs.size(); index += 2)
      joinings.push_back({static_cast<Joining::Kind>(pairs[index]), pairs[index + 1]});
  return joinings;
}

} // namespace berth::model
