#include "compiler/emit/KernelNames.h"

#include "compiler/emit/Literals.h"
#include "compiler/report/Wording.h"

using namespace mlir;

namespace berth::emit {

KernelNames::KernelNames(ModuleOp module) {
  module.walk([&](plan::LaunchOp launch) {
    if (auto [place, isFirst] = origins.try_emplace(launch.getKernelAttr().getAttr()); isFirst)
      place->second = describe(launch.getLoc());
  });
}

std::string KernelNames::functionOf(StringAttr kernel) const {
  constexpr size_t maxPrefix = 48;
  Origin origin = origins.lookup(kernel);
  std::string place = origin.module.empty() ? report::lineText(origin) : origin.module;
  std::string name;
  for (char c : StringRef(place).take_back(maxPrefix).str() + "_")
    if (llvm::isAlpha(c) || (llvm::isDigit(c) && !name.empty()))
      name += c;
    else if (!name.empty() && name.back() != '_')
      name += '_';
  return name + kernel.str();
}

std::string KernelNames::commentOn(StringAttr kernel) const {
  std::string place = report::placeText(origins.lookup(kernel));
  return place.empty() ? "" : "// First launched for " + stringLiteral(place) + "\n";
}

} // namespace berth::emit
