#include "passes/autodiff/ResultSets.h"

using namespace mlir;

namespace berth::autodiff {

static constexpr size_t maxResultsForEverySubset = 3;

SmallVector<Integers> chooseResultSets(func::FuncOp entry, const GradientFlow &flow,
                                       const GradientSources &sources) {
  ValueRange results = entry.front().getTerminator()->getOperands();
  Integers all;
  for (auto [number, result] : llvm::enumerate(results)) {
    auto written = entry.getResultAttrOfType<ArrayAttr>(number, reachesAttribute);
    if ((written && !written.empty()) ||
        llvm::any_of(flow.upstreamOf(result), [&](Value x) { return sources.contains(x); }))
      all.push_back(static_cast<int64_t>(number));
  }
  if (all.empty())
    return {};

  SmallVector<Integers> sets = {all};
  auto addWhere = [&](auto isMember) {
    Integers set;
    for (auto [position, number] : llvm::enumerate(all))
      if (isMember(position))
        set.push_back(number);
    if (!llvm::is_contained(sets, set))
      sets.push_back(set);
  };
  if (all.size() <= maxResultsForEverySubset) {
    for (unsigned bits = 1; bits < 1U << all.size(); ++bits)
      addWhere([&](size_t position) { return (bits >> position & 1) != 0; });
    return sets;
  }
  for (int64_t number : all) {
    llvm::SetVector<Value> upstream = flow.upstreamOf(results[number]);
    addWhere([&](size_t position) { return upstream.contains(results[all[position]]); });
  }
  return sets;
}

} // namespace berth::autodiff
