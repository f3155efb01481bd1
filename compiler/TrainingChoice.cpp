#include "compiler/TrainingChoice.h"

#include "compiler/explain/Names.h"
#include "compiler/explain/Wording.h"
#include "dialects/graph/GraphOps.h"

using namespace mlir;

namespace berth {

llvm::Error chooseTraining(ModuleOp model, const TrainingChoice &choice) {
  if (choice.empty())
    return llvm::Error::success();
  auto parameters = model.getOps<graph::ParameterOp>();
  std::vector<std::string> all;
  for (auto parameter : parameters)
    for (StringRef name : namesOf(parameter))
      all.push_back(name.str());
  for (const std::string &pattern : llvm::concat<const std::string>(choice.train, choice.freeze))
    if (llvm::none_of(all, [&](StringRef name) { return matchesName(pattern, name); }))
      return llvm::createStringError("no parameter matches '" + printable(pattern) + "'" +
                                     suggestName(pattern, all));

  bool anyTrains = false;
  for (auto parameter : parameters) {
    auto matches = [&](StringRef pattern) { return matchesSymbol(pattern, parameter); };
    bool trains = parameter.getTraining() == graph::Training::trainable;
    if (!choice.train.empty())
      trains = llvm::any_of(choice.train, matches) &&
               isa<FloatType>(getElementTypeOrSelf(parameter.getType()));
    trains &= llvm::none_of(choice.freeze, matches);
    parameter.setTraining(trains ? graph::Training::trainable : graph::Training::frozen);
    anyTrains |= trains;
  }
  if (!anyTrains)
    return llvm::createStringError("these patterns leave no parameter to train");
  return llvm::Error::success();
}

} // namespace berth
