#include "passes/offload/Residence.h"

#include "dialects/plan/PlanQueries.h"
#include "passes/Rewriting.h"
#include "passes/schedule/CostModel.h"

using namespace mlir;

namespace berth::offload {

Residence::Residence(ModuleOp model, const Target &target) {
  for (auto binding : model.getOps<plan::BindingOp>()) {
    if (!binding.isAway() || binding.getSpace() == plan::Space::ranks)
      continue;
    auto bytes =
        static_cast<int64_t>(llvm::alignTo(berth::bytesOf(binding.getType()), target.alignment()));
    sizes[FlatSymbolRefAttr::get(binding)] = bytes;
    total += bytes;
    largest = std::max(largest, bytes);
  }
}

Residents Residence::choose(const schedule::Traffic &traffic, int64_t spareBytes) const {
  if (spareBytes > 0 && spareBytes < total) {
    // Room for a few typical tensors, where the step itself is at its peak.
    constexpr int64_t inFlight = 8;
    spareBytes -= std::min(spareBytes / 2, inFlight * total / std::ssize(sizes));
  }
  struct Candidate {
    double worth;
    size_t number;
  };
  std::vector<Candidate> candidates;
  for (const auto &[binding, bytes] : sizes)
    candidates.push_back(
        {traffic.byBinding.lookup(binding) / static_cast<double>(bytes), candidates.size()});
  std::ranges::sort(candidates, {}, [](Candidate c) { return std::pair(-c.worth, c.number); });

  Residents residents;
  for (Candidate candidate : candidates)
    if (auto [binding, bytes] = sizes.begin()[candidate.number]; bytes <= spareBytes) {
      spareBytes -= bytes;
      residents.insert(binding);
    }
  return residents;
}

int64_t Residence::bytesOf(const Residents &residents) const {
  int64_t sum = 0;
  for (auto [binding, bytes] : sizes)
    sum += residents.contains(binding) ? bytes : 0;
  return sum;
}

double Residence::secondsLeft(const schedule::Traffic &traffic, int64_t spareBytes) const {
  Residents residents = spareBytes > 0 ? choose(traffic, spareBytes) : Residents();
  double seconds = 0;
  for (auto [binding, own] : traffic.byBinding)
    seconds += binding && residents.contains(binding) ? 0 : own;
  return seconds;
}

schedule::Traffic measureTraffic(ModuleOp plan, const Target &target) {
  SymbolTable symbols(plan);
  schedule::Traffic traffic;
  for (auto entry : plan.getOps<plan::EntryOp>()) {
    // An evaluation is rare beside a step, and an update follows several.
    double share = entry.getKind() == plan::EntryKind::evaluate ? 0.01 : 1;
    if (plan::AccumulationAttr sums = entry.getAccumulationAttr())
      share /= static_cast<double>(sums.getCalls());
    for (auto launch : entry.getOps<plan::LaunchOp>())
      if (plan::TransferOp transfer = transferOf(launch, symbols))
        traffic.byBinding[bindingMovedBy(launch)] +=
            share * schedule::linkSeconds(transfer, target);
  }
  return traffic;
}

void bringBack(ModuleOp plan, const Residents &residents) {
  SymbolTable symbols(plan);
  for (auto binding : plan.getOps<plan::BindingOp>())
    if (residents.contains(FlatSymbolRefAttr::get(binding)))
      binding.setSpace(plan::Space::device);
  DenseSet<Operation *> inUse;
  for (plan::LaunchOp launch : collect<plan::LaunchOp>(plan)) {
    plan::TransferOp transfer = transferOf(launch, symbols);
    if (FlatSymbolRefAttr binding = transfer ? bindingMovedBy(launch) : nullptr;
        binding && residents.contains(binding)) {
      launch.replaceAllUsesWith(launch.getInputs());
      launch.erase();
    } else {
      inUse.insert(transfer);
    }
  }
  for (auto transfer : llvm::make_early_inc_range(plan.getOps<plan::TransferOp>()))
    if (!inUse.contains(transfer))
      transfer.erase();
}

} // namespace berth::offload
