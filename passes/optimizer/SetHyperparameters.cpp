// SetHyperparameters: changes the first values of hyperparameters.
//
// Ensures: for SLOT=NUMBER, every hyperparameter of that slot starts from the number, and for
//   GROUP.SLOT=NUMBER, that of the group. It is an error if there is none.

#define GEN_PASS_DEF_SETHYPERPARAMETERS
#include "passes/Passes.h"

#include <cmath>

using namespace mlir;

namespace berth::optimizer {
namespace {

LogicalResult applySetting(ModuleOp module, StringRef setting) {
  auto [key, text] = setting.split('=');
  double value = 0;
  if (text.empty() || !llvm::to_float(text, value) || !std::isfinite(value) || value < 0)
    return emitError(module.getLoc())
           << "--set has '" << setting
           << "', but needs NAME=NUMBER, with a number that is not negative";
  SmallVector<std::string> known;
  bool isKnown = false;
  for (auto buffer : module.getOps<graph::BufferOp>()) {
    if (buffer.getRole() != plan::stringifyRole(plan::Role::hyperparameter))
      continue;
    std::string slot = buffer.getSlot().value_or("").str();
    std::optional<int64_t> group = buffer.getGroup();
    known.push_back(group ? std::to_string(*group) + "." + slot : slot);
    if (key == slot || key == known.back()) {
      buffer.setInitializerAttr(DenseElementsAttr::get(buffer.getType(), value));
      isKnown = true;
    }
  }
  if (!isKnown)
    return emitError(module.getLoc())
           << "--set names '" << key << "', but the hyperparameters are: "
           << (known.empty() ? "none" : llvm::join(known, ", "));
  return success();
}

struct SetHyperparameters : impl::SetHyperparametersBase<SetHyperparameters> {
  using SetHyperparametersBase::SetHyperparametersBase;

  void transform() override {
    for (const std::string &setting : settings)
      if (failed(applySetting(getOperation(), setting)))
        return signalPassFailure();
  }
};

} // namespace
} // namespace berth::optimizer
