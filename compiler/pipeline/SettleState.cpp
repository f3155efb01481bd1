// Packing leaves gaps that nothing predicts, and a weight that comes back may have to be updated by
// way of a copy. So each choice is packed, and made more modest until it fits.

#include "compiler/pipeline/SettleState.h"

#include "compiler/Progress.h"
#include "passes/offload/Residence.h"

using namespace mlir;

namespace berth::pipeline {
namespace {

using Module = OwningOpRef<ModuleOp>;

/// The shares of the arena that transfers in flight may fill it to, in the order of trying.
constexpr std::array overlapShares = {0.97, 0.85, 0.65, 0.35, 0.0};

/// With as much overlap as keeps the arena within `room`, or else with none.
Module repack(const Scheduled &entry, const offload::Residents &residents, const Target &target,
              int64_t room) {
  Module packed;
  for (double share : overlapShares) {
    Module module = entry.unpacked.get().clone();
    offload::bringBack(*module, residents);
    packed = Scheduled::pack(std::move(module), target, entry.margin,
                             static_cast<int64_t>(share * static_cast<double>(room)));
    Footprint own;
    if (packed)
      own.include(*packed, target);
    if (own.arenaBytes <= room)
      break;
  }
  return packed;
}

} // namespace

LogicalResult settleState(MutableArrayRef<Scheduled> entries, const Target &target,
                          const Footprint &taken, int64_t limit) {
  Progress progress("choosing what stays in memory");
  limit = std::max(limit, taken.bytes());
  offload::Residence residence(*entries.front().unpacked, target);
  schedule::Traffic traffic;
  for (const Scheduled &entry : entries)
    traffic.add(offload::measureTraffic(*entry.packed, target));

  for (int64_t spare = limit - taken.bytes(), tries = 1;; tries *= 2) {
    offload::Residents residents = residence.choose(traffic, spare);
    int64_t left = limit - residence.bytesOf(residents);
    Footprint joint;
    for (Scheduled &entry : entries) {
      entry.packed = repack(entry, residents, target, left - (taken.bytes() - taken.arenaBytes));
      if (!entry.packed)
        return failure();
      joint.include(*entry.packed, target);
    }
    if (joint.bytes() <= left || residents.empty())
      return success();
    spare = std::min(spare, limit - left) - (tries * (joint.bytes() - left));
  }
}

} // namespace berth::pipeline
