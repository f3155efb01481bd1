// Model: an instance of a program.

#include "runtime/model/Model.h"

#include "runtime/abi/Instructions.h"
#include "runtime/files/TensorInfo.h"
#include "runtime/model/Cores.h"

#include <algorithm>
#include <string>
#include <utility>

namespace berth::runtime {
namespace {

Status refuseToBind(const berth_tensor_info &tensor, const char *name) {
  if (tensor.space == BERTH_SPACE_RANKS)
    return Status::error(BERTH_INVALID_ARGUMENT, "the ranks share '%s', so it cannot be bound",
                         name);
  return Status::error(BERTH_INVALID_ARGUMENT,
                       "%s '%s' lies in the model's block; to bind it, create the model with its "
                       "role in external_roles",
                       roleName(tensor.role), name);
}

bool isAligned(const void *address, size_t alignment) {
  return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

} // namespace

Status Model::start(const berth_options &options) {
  // This comes before any call into the target's code, which may itself use what the CPU lacks.
  BERTH_TRY(requireInstructions(program.instructions));
  if (options.external_roles & BERTH_ROLE_CONSTANT)
    return Status::error(BERTH_INVALID_ARGUMENT, "constants cannot be external");
  if (options.external_roles & BERTH_ROLE_ACCUMULATOR)
    return Status::error(BERTH_INVALID_ARGUMENT, "accumulators cannot be external");
  bool tooMany = program.target == BERTH_TARGET_CPU && options.threads > program.threads;
  if (options.threads < 0 || tooMany)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "%d threads were asked for, but the program was planned for 1 to %d",
                         options.threads, program.threads);
  externalRoles = options.external_roles;
  stream = options.stream;
  seed = options.seed;
  int threads = options.threads ? options.threads : std::min(program.threads, usableCores());
  BERTH_TRY(program.backend->createDevice(
      {.threads = threads, .stream = options.stream, .allowsTf32 = program.allowsTf32}, device));
  BERTH_TRY(takeBlock(options));
  BERTH_TRY(mover.open(*device, options));

  slots.resize(program.bindings.size());
  char *next = arena + program.arenaBytes;
  for (berth_space space : {BERTH_SPACE_DEVICE, BERTH_SPACE_RANKS})
    for (const Binding &binding : program.bindings) {
      if (binding.info.space != space)
        continue;
      Slot &slot = slots[indexOf(binding)];
      slot.hasValue = binding.info.bytes == 0;
      if (!isExternal(binding) && binding.host < 0)
        slot.data = std::exchange(next, next + program.roomOf(binding, externalRoles));
    }
  sharePlaces();

  progress = options.progress;
  progressContext = options.progress_context;
  schedules.reserve(program.entries.size());
  for (const Entry &entry : program.entries) {
    Schedule &schedule = schedules.emplace_back(program, entry, progress != nullptr);
    // Where nothing can move, even the first run has nothing left to prepare.
    if (!externalRoles)
      BERTH_TRY(resolve(entry, schedule));
  }
  BERTH_TRY(group.clear());
  return reset(~externalRoles);
}

Status Model::setStream(void *next) {
  BERTH_TRY(device->setStream(next));
  stream = next;
  return {};
}

Status Model::takeBlock(const berth_options &options) {
  size_t bytes = program.blockBytes(externalRoles);
  void *block = options.memory;
  if (!block && options.memory_bytes)
    return Status::error(BERTH_INVALID_ARGUMENT, "memory_bytes is %zu, but memory is null",
                         options.memory_bytes);
  if (block && options.memory_bytes < bytes)
    return Status::error(BERTH_INVALID_ARGUMENT, "the model needs %zu bytes, but memory has %zu",
                         bytes, options.memory_bytes);
  if (!isAligned(block, program.alignment))
    return Status::error(BERTH_INVALID_ARGUMENT, "memory at %p is not aligned to %zu bytes", block,
                         program.alignment);
  if (block && bytes && !device->reaches(block))
    return Status::error(BERTH_INVALID_ARGUMENT, "memory at %p is not on the GPU", block);
  if (!block && bytes)
    BERTH_TRY(device->allocate(bytes, &block));
  arena = static_cast<char *>(block);
  return {};
}

void Model::sharePlaces() {
  for (const Binding &binding : program.bindings) {
    if (binding.host < 0 || binding.info.role & externalRoles || binding.info.bytes == 0)
      continue;
    Slot &guest = slots[indexOf(binding)];
    Slot &host = slots[static_cast<size_t>(binding.host)];
    guest.data = host.data;
    guest.nextInPlace = host.nextInPlace ? host.nextInPlace : &host;
    host.nextInPlace = &guest;
  }
}

/// The others in the slot's place are about to be overwritten.
void Model::claimPlace(Slot &slot) {
  for (Slot *other = slot.nextInPlace; other && other != &slot; other = other->nextInPlace)
    other->hasValue = false;
}

Status Model::findTensor(const char *name, const Binding *&outBinding) const {
  outBinding = findBinding(program, name);
  if (outBinding)
    return {};
  return Status::error(BERTH_INVALID_ARGUMENT,
                       "the model has no tensor named '%s'; berth_program_tensor lists them", name);
}

Status Model::findWhole(const char *name, size_t bytes, const Binding *&outBinding) const {
  BERTH_TRY(findTensor(name, outBinding));
  Sizes::Shape shape = shapeOf(*outBinding);
  if (bytes == shape.bytes)
    return {};
  const berth_tensor_info &tensor = outBinding->info;
  return Status::error(BERTH_INVALID_ARGUMENT, "%s '%s' is %s%s, which takes %zu bytes, not %zu",
                       roleName(tensor.role), name,
                       typeText(dtypeName(tensor.dtype), shape.axes()).c_str(),
                       tensor.axes ? " at the sizes that are set" : "", shape.bytes, bytes);
}

Status Model::setSize(const char *name, int64_t value) {
  Sizes next = sizes;
  BERTH_TRY(next.set(name, value));
  resize(next);
  return {};
}

Status Model::setShapes(const char *entryName, std::span<const berth_input_shape> shapes) {
  const Entry *entry = nullptr;
  BERTH_TRY(findEntry(entryName, entry));
  Sizes next = sizes;
  BERTH_TRY(next.fit(entry->info, shapes));
  resize(next);
  return {};
}

/// Storage that was bound for other sizes may be too small, so it is unbound.
void Model::resize(const Sizes &next) {
  uint64_t changed = next.differencesFrom(sizes);
  sizes = next;
  if (changed == 0)
    return;
  for (const Binding &binding : program.bindings) {
    if (!(binding.sizeBits & changed) && binding.info.role != BERTH_ROLE_SAVED)
      continue;
    Slot &slot = slots[indexOf(binding)];
    slot.hasValue = shapeOf(binding).bytes == 0;
    slot.data = isExternal(binding.info.role) ? nullptr : slot.data;
  }
}

Status Model::shape(const char *name, int64_t *outShape, size_t *outBytes) const {
  const Binding *binding = nullptr;
  BERTH_TRY(findTensor(name, binding));
  Sizes::Shape shape = shapeOf(*binding);
  if (outShape)
    std::ranges::copy(shape.axes(), outShape);
  if (outBytes)
    *outBytes = shape.bytes;
  return {};
}

Status Model::requireStorage(const Binding &binding) const {
  if (isOffloaded(binding) ? mover.homes.canHold(binding)
                           : address(binding) || shapeOf(binding).bytes == 0)
    return {};
  return Status::error(BERTH_MISSING_TENSOR, "%s '%s' is external, and no storage is bound to it",
                       roleName(binding.info.role), binding.info.name);
}

Status Model::requireValue(const Binding &binding) const {
  BERTH_TRY(requireStorage(binding));
  if (hasValue(binding))
    return {};
  const Slot &slot = slots[indexOf(binding)];
  if (slot.isLost)
    return Status::error(BERTH_MISSING_TENSOR,
                         "%s '%s' has no value: a transfer failed while a run was changing it",
                         roleName(binding.info.role), binding.info.name);
  const Slot *latest = &slot;
  for (const Slot *other = slot.nextInPlace; other && other != &slot; other = other->nextInPlace)
    latest = other->changedAt > latest->changedAt ? other : latest;
  if (slot.changedAt && latest != &slot)
    return Status::error(BERTH_MISSING_TENSOR,
                         "%s '%s' has no value: '%s' has since taken its place",
                         roleName(binding.info.role), binding.info.name,
                         program.bindings[static_cast<size_t>(latest - slots.data())].info.name);
  bool computed = binding.info.role & (BERTH_ROLE_OUTPUT | BERTH_ROLE_SAVED);
  return Status::error(BERTH_MISSING_TENSOR, "%s '%s' (%s) has no value: %s",
                       roleName(binding.info.role), binding.info.name,
                       typeText(binding.info).c_str(),
                       computed ? "no run has made it" : "it was never written or loaded");
}

Status Model::bind(const char *name, void *data, size_t bytes) {
  const Binding *binding = findBinding(program, name);
  BERTH_TRY(findWhole(name, binding && !data ? shapeOf(*binding).bytes : bytes, binding));
  const berth_tensor_info &tensor = binding->info;
  if (!isExternal(*binding))
    return refuseToBind(tensor, name);
  if (isOffloaded(*binding)) {
    mover.homes.bind(*binding, data);
    noteChange(slots[indexOf(*binding)], data != nullptr);
    return {};
  }
  // A saved block holds tensors of every type, and CUDA's kernels move several elements at once.
  constexpr size_t widestAccess = 16;
  bool isWide = tensor.role == BERTH_ROLE_SAVED || program.target == BERTH_TARGET_CUDA;
  size_t alignment = isWide ? widestAccess : elementBytes(tensor.dtype);
  if (!isAligned(data, alignment))
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "the storage for '%s', at %p, is not aligned to %zu bytes", name, data,
                         alignment);
  Slot &slot = slots[indexOf(*binding)];
  if (slot.data != data && data && bytes && !device->reaches(data))
    return Status::error(BERTH_INVALID_ARGUMENT, "the storage for '%s', at %p, is not on the GPU",
                         name, data);
  if (slot.data != data)
    for (Schedule &schedule : schedules)
      schedule.stale = true;
  slot.data = static_cast<char *>(data);
  noteChange(slot, data || shapeOf(*binding).bytes == 0);
  return {};
}

Status Model::bindFile(const char *name, int descriptor, uint64_t offset, std::string description) {
  const Binding *binding = nullptr;
  BERTH_TRY(findTensor(name, binding));
  if (!isOffloaded(*binding))
    return Status::error(BERTH_INVALID_ARGUMENT, "'%s' is not offloaded, so no file can hold it",
                         name);
  if (!isExternal(*binding) && binding->info.role != BERTH_ROLE_FROZEN)
    return refuseToBind(binding->info, name);
  BERTH_TRY(mover.homes.bind(*binding, descriptor, offset, std::move(description)));
  noteChange(slots[indexOf(*binding)], true);
  return {};
}

void Model::noteChange(Slot &slot, bool hasValue, const Entry *madeBy) {
  slot.isLost = false;
  slot.hasValue = hasValue;
  slot.changedAt = ++changes;
  slot.madeBy = madeBy;
}

/// Backward reads inputs and weights where forward did. If the caller brought the saved block, it
/// also answers for those.
Status Model::requireUnchangedSinceForward(const Entry &backward) const {
  for (uint32_t block : backward.reads) {
    const Slot &saved = slots[block];
    if (program.bindings[block].info.role != BERTH_ROLE_SAVED || !saved.madeBy)
      continue;
    std::span<const uint32_t> forward = saved.madeBy->reads;
    for (uint32_t index : backward.reads)
      if (slots[index].changedAt > saved.changedAt &&
          std::binary_search(forward.begin(), forward.end(), index))
        return Status::error(BERTH_MISSING_TENSOR,
                             "'%s' needs %s '%s' as '%s' read it, but it has changed since",
                             backward.info.name, roleName(program.bindings[index].info.role),
                             program.bindings[index].info.name, saved.madeBy->info.name);
  }
  return {};
}

const QuantizedWeight *Model::quantizedWeightOf(const Binding &binding) const {
  for (const QuantizedWeight &weight : program.quantizedWeights)
    if (&binding == &weight.source || &binding == &program.bindings[weight.codes] ||
        &binding == &program.bindings[weight.scales])
      return &weight;
  return nullptr;
}

Status Model::findEntry(const char *name, const Entry *&outEntry) const {
  outEntry = std::ranges::find_if(program.entries, [&](const Entry &entry) {
    return std::string_view(name) == entry.info.name;
  });
  if (outEntry != program.entries.end())
    return {};
  std::string names;
  for (const Entry &entry : program.entries)
    names += std::string(names.empty() ? "'" : ", '") + entry.info.name + "'";
  return Status::error(BERTH_INVALID_ARGUMENT, "the model has no entry named '%s', only %s", name,
                       names.c_str());
}

Status Model::requireTensors(const Entry &entry) const {
  for (uint32_t index : entry.reads)
    BERTH_TRY(requireValue(program.bindings[index]));
  for (uint32_t index : entry.writes)
    BERTH_TRY(requireStorage(program.bindings[index]));
  return requireUnchangedSinceForward(entry);
}

Status Model::startProfile() {
  if (profile)
    return Status::error(BERTH_INVALID_ARGUMENT, "the model's profile has already been started");
  profile = std::make_unique<Profile>(program.sites);
  device->stopwatch = profile.get();
  return {};
}

Status Model::finishProfile(const char *tracePath, const char **outSummary) {
  if (!profile)
    return Status::error(BERTH_INVALID_ARGUMENT, "no profile of the model has been started");
  device->stopwatch = nullptr;
  std::unique_ptr<Profile> finished = std::move(profile);
  profileSummary = finished->summary();
  if (outSummary)
    *outSummary = profileSummary.c_str();
  return tracePath ? finished->writeTrace(tracePath) : Status();
}

} // namespace berth::runtime
