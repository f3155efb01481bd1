#include "tools/berth/Hyperparameters.h"

#include "dialects/plan/PlanOps.h"
#include "tools/berth/Errors.h"

#include "llvm/ADT/StringExtras.h"

#include <cmath>

using namespace mlir;

namespace berth {

llvm::Error setHyperparameters(ModuleOp plan, StringRef settings) {
  if (settings.empty())
    return llvm::Error::success();
  for (StringRef setting : llvm::split(settings, ',')) {
    auto [key, text] = setting.split('=');
    double value = 0;
    if (text.empty() || !llvm::to_float(text, value) || !std::isfinite(value) || value < 0)
      return makeError("--set has '{0}', but needs NAME=NUMBER, with a number that is not negative",
                       setting);
    SmallVector<StringRef> others;
    bool isKnown = false;
    for (auto binding : plan.getOps<plan::BindingOp>()) {
      StringRef name = binding.getSymName();
      if (binding.getRole() != plan::Role::hyperparameter || !name.consume_front("optimizer."))
        continue;
      if (name == key || name.rsplit('.').second == key) {
        binding.setInitializerAttr(
            DenseElementsAttr::get(cast<ShapedType>(binding.getType()), value));
        isKnown = true;
      }
      others.push_back(name);
    }
    if (!isKnown || key.empty())
      return makeError("--set names '{0}', but the hyperparameters are: {1}", key,
                       others.empty() ? "none" : llvm::join(others, ", "));
  }
  return llvm::Error::success();
}

} // namespace berth
