// ChooseTraining: changes which parameters of a model train.
//
// Ensures: with patterns in `train`, only the parameters that they match train, and never one that
//   `freeze` matches. It is an error if a pattern matches nothing, or if nothing is left to train.

#define GEN_PASS_DEF_CHOOSETRAINING
#include "dialects/Names.h"
#include "passes/Passes.h"

using namespace mlir;

namespace berth::model {
namespace {

LogicalResult chooseTraining(ModuleOp model, ArrayRef<std::string> train,
                             ArrayRef<std::string> freeze) {
  auto parameters = model.getOps<graph::ParameterOp>();
  std::vector<std::string> all;
  for (auto parameter : parameters)
    for (StringRef name : namesOf(parameter))
      all.push_back(name.str());
  for (const std::string &pattern : llvm::concat<const std::string>(train, freeze))
    if (llvm::none_of(all, [&](StringRef name) { return matchesName(pattern, name); }))
      return emitError(model.getLoc(), "no parameter matches '" + printable(pattern) + "'" +
                                           suggestName(pattern, all));

  bool anyTrains = false;
  for (auto parameter : parameters) {
    auto matches = [&](StringRef pattern) { return matchesSymbol(pattern, parameter); };
    bool trains = parameter.getTraining() == graph::Training::trainable;
    if (!train.empty())
      trains =
          llvm::any_of(train, matches) && isa<FloatType>(getElementTypeOrSelf(parameter.getType()));
    trains &= llvm::none_of(freeze, matches);
    parameter.setTraining(trains ? graph::Training::trainable : graph::Training::frozen);
    anyTrains |= trains;
  }
  if (!anyTrains)
    return emitError(model.getLoc(), "these patterns leave no parameter to train");
  return success();
}

struct ChooseTraining : impl::ChooseTrainingBase<ChooseTraining> {
  using ChooseTrainingBase::ChooseTrainingBase;

  void transform() override {
    if (failed(chooseTraining(getOperation(), *train, *freeze)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
