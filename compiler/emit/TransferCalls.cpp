#include "compiler/emit/TransferCalls.h"

#include "dialects/plan/PlanQueries.h"

#include "llvm/Support/FormatVariadic.h"

using namespace mlir;

namespace berth::emit {

TransferCalls::TransferCalls(ModuleOp module) : symbols(module) {
  SmallVector<size_t> free;
  module.walk([&](plan::LaunchOp launch) {
    if (!transferOf(launch, symbols))
      return;
    if (launch.getNumResults() == 0)
      free.push_back(slotOf.at(launch.getInputs().back()));
    else
      slotOf[launch.getResult(0)] = free.empty() ? slots++ : free.pop_back_val();
  });
}

StringRef TransferCalls::kernelOf(plan::LaunchOp launch) const {
  plan::TransferOp transfer = transferOf(launch, symbols);
  if (transfer.getMotion() == plan::Motion::wait)
    return "await";
  if (transfer.getMotion() == plan::Motion::fetch)
    return transfer.getLocal() ? "fetchLocal" : "fetch";
  return transfer.getLocal() ? "storeLocal" : "store";
}

SmallVector<std::string>
TransferCalls::argumentsOf(plan::LaunchOp launch, function_ref<std::string(Value)> addressOf,
                           const DenseMap<StringAttr, size_t> &bindingNumbers) const {
  auto number = [](uint64_t x) { return llvm::formatv("{{Address::number, {0}},", x).str(); };
  std::string mover = "{Address::mover, 0},";
  if (launch.getNumResults() == 0)
    return {mover, number(slotOf.at(launch.getInputs().back()))};

  plan::TransferOp transfer = transferOf(launch, symbols);
  Value near = launch.getResult(0);
  Value far = launch.getInputs().front();
  if (transfer.getMotion() == plan::Motion::store)
    std::swap(near, far);
  Operation *home = (bufferOf(far) ? bufferOf(far) : far).getDefiningOp();
  auto binding = home->getAttrOfType<FlatSymbolRefAttr>("binding");
  auto offset = home->getAttrOfType<IntegerAttr>("offset");
  return {mover,
          addressOf(near),
          number(binding ? bindingNumbers.at(binding.getAttr()) + 1 : 0),
          number(offset ? offset.getInt() : 0),
          number(bytesOf(transfer)),
          number(slotOf.at(launch.getResult(0)))};
}

} // namespace berth::emit
