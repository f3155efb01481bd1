#include "runtime/model/Mover.h"

#include "runtime/abi/ElementTypes.h"
#include "runtime/abi/Spaces.h"
#include "runtime/abi/Transfers.h"
#include "runtime/model/Model.h"

#include <utility>

namespace berth::runtime {

Status Mover::open(Device &owner, const berth_options &options) {
  if (options.rank < 0 || (program.shards > 1 && options.rank >= program.shards))
    return Status::error(BERTH_INVALID_ARGUMENT, "the rank is %d, but must be from 0 to %d",
                         options.rank, program.shards - 1);
  device = &owner;
  ownRank = options.rank;
  transfers.resize(program.transferSlots);
  collectives.resize(program.shards > 1 ? program.transferSlots + 1 : 0,
                     {.starts = std::vector<size_t>(static_cast<size_t>(program.shards) + 1)});
  BERTH_TRY(homes.open(owner, options.external_roles, options.offload_folder));
  return program.offload == BERTH_SPACE_DEVICE ? Status() : device->openLink(transfers);
}

void Mover::note(const Status &status) {
  if (failure.ok() && !status.ok())
    failure = status;
}

void Mover::start(const Request &request) {
  if (hasFailed() || device->isRehearsing())
    return;
  if (request.binding && request.binding->info.space == BERTH_SPACE_RANKS)
    return note(startCollective(request));
  const Home &home = homes.of(request.binding);
  Transfer::Route route = {.isStore = request.isStore,
                           .near = request.near,
                           .bytes = request.range.size(),
                           .memory = home.memory,
                           .file = home.file,
                           .offset = home.offset + request.range.begin};
  note(device->startTransfer(transfers[request.slot], route));
}

void Mover::await(size_t slot) {
  if (device->isRehearsing())
    return;
  if (!collectives.empty() && collectives[slot].isUnderWay)
    note(finishCollective(collectives[slot]));
  else if (program.offload != BERTH_SPACE_DEVICE)
    note(device->awaitTransfer(transfers[slot]));
}

void Mover::poison(ByteRange spilled) {
  if (device->isRehearsing())
    return;
  note(device->settleTransfers());
  note(homes.fill(nullptr, spilled.begin, 0xff, spilled.size()));
}

Status Mover::settle() {
  for (Collective &collective : collectives)
    if (collective.isUnderWay)
      note(finishCollective(collective));
  if (program.offload != BERTH_SPACE_DEVICE)
    note(device->settleTransfers());
  return std::exchange(failure, {});
}

ByteRange Mover::shareOf(const Binding &binding, int holder) const {
  size_t each = shardBytes(binding.info.bytes, elementBytes(binding.info.dtype), program.shards);
  return ByteRange{0, binding.info.bytes}.cutTo({holder * each, (holder + 1) * each});
}

Status Mover::copyOwnPart(const Request &request) {
  ByteRange share = shareOf(*request.binding, ownRank);
  ByteRange own = request.range.cutTo(share);
  if (own.size() == 0)
    return {};
  char *near = request.near + (own.begin - request.range.begin);
  char *home = model.address(*request.binding) + (own.begin - share.begin);
  return request.isStore ? device->copyFromHost(home, near, own.size())
                         : device->copyFromHost(near, home, own.size());
}

berth_bucket Mover::bucketOf(const Collective &collective) const {
  const Request &request = collective.request;
  berth_dtype dtype = request.isStore ? request.binding->info.dtype : BERTH_U8;
  return {.index = program.accumulation.buckets.size() + request.slot,
          .data = request.near,
          .count = request.range.size() / elementBytes(dtype),
          .dtype = dtype,
          .stream = model.currentStream(),
          .starts = request.isStore ? nullptr : collective.starts.data()};
}

Status Mover::startCollective(const Request &request) {
  if (request.isLocal && !request.isStore)
    BERTH_TRY(device->fill(request.near, 0, request.range.size()));
  if (request.isLocal || !request.isStore)
    BERTH_TRY(copyOwnPart(request));
  if (request.isLocal)
    return {};
  Collective &collective = collectives[request.slot];
  collective.request = request;
  for (int holder = 0; holder < program.shards; ++holder)
    collective.starts[holder + 1] =
        request.range.cutTo(shareOf(*request.binding, holder)).end - request.range.begin;
  BERTH_TRY(model.group.startCollective(bucketOf(collective)));
  collective.isUnderWay = true;
  return {};
}

Status Mover::finishCollective(Collective &collective) {
  collective.isUnderWay = false;
  BERTH_TRY(model.group.finishCollective(bucketOf(collective)));
  return collective.request.isStore ? copyOwnPart(collective.request) : Status();
}

Status Mover::gather(const Binding &binding, ByteRange range, char *near) {
  size_t slot = program.transferSlots;
  BERTH_TRY(startCollective({false, false, near, &binding, range, slot}));
  return finishCollective(collectives[slot]);
}

namespace {

Mover &moverOf(void *const *arguments) { return *static_cast<Mover *>(arguments[0]); }
size_t numberOf(void *argument) { return reinterpret_cast<size_t>(argument); }

void start(void *const *arguments, bool isStore, bool isLocal) {
  Mover &mover = moverOf(arguments);
  size_t binding = numberOf(arguments[2]);
  size_t offset = numberOf(arguments[3]);
  mover.start({isStore,
               isLocal,
               static_cast<char *>(arguments[1]),
               binding ? &mover.program.bindings[binding - 1] : nullptr,
               {offset, offset + numberOf(arguments[4])},
               numberOf(arguments[5])});
}

} // namespace

void fetch(Device & /*device*/, void *const *arguments) { start(arguments, false, false); }
void store(Device & /*device*/, void *const *arguments) { start(arguments, true, false); }
void fetchLocal(Device & /*device*/, void *const *arguments) { start(arguments, false, true); }
void storeLocal(Device & /*device*/, void *const *arguments) { start(arguments, true, true); }

void await(Device & /*device*/, void *const *arguments) {
  moverOf(arguments).await(numberOf(arguments[1]));
}

void poisonSpill(Device & /*device*/, void *const *arguments) {
  moverOf(arguments).poison({numberOf(arguments[1]), numberOf(arguments[2])});
}

} // namespace berth::runtime
