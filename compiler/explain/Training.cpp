#include "compiler/explain/Training.h"

#include "compiler/explain/Names.h"
#include "compiler/explain/Wording.h"
#include "dialects/graph/GraphOps.h"

using namespace mlir;

namespace berth {
namespace {

/// A tied weight answers to each of its names.
std::vector<std::string> namesOf(graph::ParameterOp parameter) {
  std::vector<std::string> names = {parameter.getSymName().str()};
  if (ArrayAttr aliases = parameter.getAliasesAttr())
    for (StringRef alias : aliases.getAsValueRange<StringAttr>())
      names.push_back(alias.str());
  return names;
}

bool anyMatches(ArrayRef<std::string> patterns, ArrayRef<std::string> names) {
  return llvm::any_of(patterns, [&](StringRef pattern) {
    return llvm::any_of(names, [&](StringRef name) { return matchesName(pattern, name); });
  });
}

} // namespace

llvm::Error chooseTraining(ModuleOp model, const TrainingChoice &choice) {
  if (choice.empty())
    return llvm::Error::success();
  std::vector<std::string> all;
  for (auto parameter : model.getOps<graph::ParameterOp>())
    llvm::append_range(all, namesOf(parameter));
  for (const std::string &pattern : llvm::concat<const std::string>(choice.train, choice.freeze))
    if (!anyMatches(pattern, all))
      return llvm::createStringError("no parameter matches '" + printable(pattern) + "'" +
                                     suggestName(pattern, all));

  bool anyTrains = false;
  for (auto parameter : model.getOps<graph::ParameterOp>()) {
    std::vector<std::string> names = namesOf(parameter);
    bool trains = parameter.getTraining() == graph::Training::trainable;
    if (!choice.train.empty())
      trains = anyMatches(choice.train, names) &&
               isa<FloatType>(getElementTypeOrSelf(parameter.getType()));
    trains &= !anyMatches(choice.freeze, names);
    parameter.setTraining(trains ? graph::Training::trainable : graph::Training::frozen);
    anyTrains |= trains;
  }
  if (!anyTrains)
    return llvm::createStringError("these patterns leave no parameter to train");
  return llvm::Error::success();
}

} // namespace berth
