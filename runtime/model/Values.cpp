// Reads and writes a model's tensors between its runs, in whichever space they lie.

#include "runtime/model/Initializers.h"
#include "runtime/model/Model.h"
#include "runtime/model/Quantizer.h"

#include <algorithm>
#include <utility>

namespace berth::runtime {
namespace {

Status refuseConstant(const Binding &binding) {
  if (binding.info.role != BERTH_ROLE_CONSTANT)
    return {};
  return Status::error(BERTH_INVALID_ARGUMENT, "constant '%s' cannot be changed",
                       binding.info.name);
}

} // namespace

Status Model::writePart(const Binding &binding, size_t offset, const void *data, size_t bytes) {
  if (bytes == 0)
    return {};
  Slot &slot = slots[indexOf(binding)];
  slot.hasValue = false;
  claimPlace(slot);
  if (isOffloaded(binding)) {
    BERTH_TRY(mover.homes.write(&binding, offset, data, bytes));
  } else if (binding.info.space == BERTH_SPACE_RANKS) {
    ByteRange share = mover.shareOf(binding, mover.rank());
    if (ByteRange own = share.cutTo({offset, offset + bytes}); own.size() > 0)
      BERTH_TRY(device->copyFromHost(slot.data + (own.begin - share.begin),
                                     static_cast<const char *>(data) + (own.begin - offset),
                                     own.size()));
  } else {
    BERTH_TRY(device->copyFromHost(slot.data + offset, data, bytes));
  }
  noteChange(slot, offset + bytes == shapeOf(binding).bytes);
  return {};
}

Status Model::readPart(const Binding &binding, size_t offset, void *outData, size_t bytes) {
  if (bytes == 0)
    return {};
  if (isOffloaded(binding))
    return mover.homes.read(&binding, offset, outData, bytes);
  if (binding.info.space != BERTH_SPACE_RANKS)
    return device->copyToHost(outData, address(binding) + offset, bytes);

  BERTH_TRY(group.announceRead(binding, offset, bytes));
  for (size_t done = 0; done < bytes; done += program.arenaBytes) {
    size_t count = std::min(program.arenaBytes, bytes - done);
    BERTH_TRY(mover.gather(binding, {offset + done, offset + done + count}, arena));
    if (outData)
      BERTH_TRY(device->copyToHost(static_cast<char *>(outData) + done, arena, count));
  }
  return {};
}

Status Model::fill(const Binding &binding, uint8_t byte) {
  size_t bytes = binding.info.space == BERTH_SPACE_RANKS ? program.roomOf(binding, externalRoles)
                                                         : binding.info.bytes;
  if (isOffloaded(binding))
    BERTH_TRY(mover.homes.fill(&binding, 0, byte, bytes));
  else if (bytes > 0)
    BERTH_TRY(device->fill(address(binding), byte, bytes));
  noteChange(slots[indexOf(binding)], true);
  return {};
}

Status Model::write(const char *name, const void *data, size_t bytes) {
  const Binding *binding = nullptr;
  BERTH_TRY(findWhole(name, bytes, binding));
  BERTH_TRY(refuseConstant(*binding));
  BERTH_TRY(requireStorage(*binding));
  return writePart(*binding, 0, data, bytes);
}

Status Model::read(const char *name, void *outData, size_t bytes) {
  const Binding *binding = nullptr;
  BERTH_TRY(findWhole(name, bytes, binding));
  BERTH_TRY(requireValue(*binding));
  return readPart(*binding, 0, outData, bytes);
}

Status Model::initialize(const Binding &binding) {
  size_t offset = 0;
  auto append = [&](const void *data, size_t bytes) {
    return writePart(binding, std::exchange(offset, offset + bytes), data, bytes);
  };
  std::optional<uint8_t> byte = repeatedByte(binding);
  BERTH_TRY(byte ? fill(binding, *byte) : forEachInitialChunk(binding, seed, append));
  if (binding.info.name == randomStateName && binding.info.bytes >= sizeof seed)
    return device->copyFromHost(address(binding), &seed, sizeof seed);
  return {};
}

Status Model::reset(berth_roles roles) {
  auto chosen = [&](const Binding &binding) {
    bool isSettled = binding.info.role == BERTH_ROLE_CONSTANT && hasValue(binding);
    return (binding.info.role & roles) && binding.initializer.kind != Initializer::None &&
           !isSettled;
  };
  for (const Binding &binding : program.bindings)
    if (chosen(binding))
      BERTH_TRY(requireStorage(binding));
  for (const Binding &binding : program.bindings)
    if (chosen(binding))
      BERTH_TRY(initialize(binding));
  for (const QuantizedWeight &weight : program.quantizedWeights) {
    if (!chosen(weight.source))
      continue;
    Quantizer quantizer(*this, weight);
    BERTH_TRY(forEachInitialChunk(weight.source, seed, [&](const void *data, size_t bytes) {
      return quantizer.append(data, bytes);
    }));
  }
  return {};
}

} // namespace berth::runtime
