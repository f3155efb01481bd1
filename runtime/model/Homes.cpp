#include "runtime/model/Homes.h"

#include <algorithm>
#include <cinttypes>
#include <fstream>

namespace berth::runtime {
namespace {

constexpr size_t bounceBytes = size_t{256} << 10;

/// Pinned memory cannot be swapped out, so too much of it would have the process killed.
Status requireHostMemory(size_t bytes) {
  std::ifstream facts("/proc/meminfo");
  uint64_t kibibytes = 0;
  for (std::string word; facts >> word;)
    if (word == "MemAvailable:" && facts >> kibibytes && bytes > kibibytes << 10)
      return Status::error(BERTH_OUT_OF_MEMORY,
                           "what is offloaded needs %zu bytes of the host's memory, but only "
                           "%" PRIu64 " are available; offload to a folder instead",
                           bytes, kibibytes << 10);
  return {};
}

} // namespace

Status Homes::open(Device &owner, berth_roles externalRoles, const char *folder) {
  device = &owner;
  homes.resize(program.bindings.size() + 1);
  if (program.offload == BERTH_SPACE_DEVICE)
    return {};
  bounce.resize(bounceBytes);
  if (program.offload == BERTH_SPACE_FILE)
    BERTH_TRY(scratch.makeScratch(folder ? folder : program.offloadFolder));

  std::vector<bool> isMadeHere(program.bindings.size());
  for (const QuantizedWeight &weight : program.quantizedWeights)
    isMadeHere[weight.codes] = isMadeHere[weight.scales] = true;
  std::vector<const Binding *> own = {nullptr};
  for (const Binding &binding : program.bindings)
    if (isOffloaded(binding) && !(binding.info.role & externalRoles) &&
        (!isLazy(binding) || isMadeHere[indexOf(&binding) - 1]))
      own.push_back(&binding);
  return takeRoom(own);
}

Status Homes::takeRoom(std::span<const Binding *const> bindings) {
  auto roomOf = [&](const Binding *binding) {
    return program.roundUp(binding ? binding->info.bytes : program.spillBytes);
  };
  size_t total = 0;
  for (const Binding *binding : bindings)
    total += roomOf(binding);
  Home next = {.file = &scratch, .offset = scratch.size()};
  if (program.offload == BERTH_SPACE_FILE) {
    BERTH_TRY(scratch.grow(total));
  } else if (total > 0) {
    void *memory = nullptr;
    BERTH_TRY(requireHostMemory(total));
    BERTH_TRY(device->allocateOnHost(total, &memory));
    next = {.memory = static_cast<char *>(memory)};
  }
  for (const Binding *binding : bindings) {
    homes[indexOf(binding)] = {next, next};
    next.offset += roomOf(binding);
  }
  return {};
}

void Homes::bind(const Binding &binding, void *memory) {
  homes[indexOf(&binding)].current = {.memory = static_cast<char *>(memory)};
}

Status Homes::bind(const Binding &binding, int descriptor, uint64_t offset,
                   std::string description) {
  auto file =
      std::ranges::find_if(borrowed, [&](const HomeFile &x) { return x.isSameAs(descriptor); });
  if (file == borrowed.end()) {
    std::list<HomeFile> fresh(1);
    BERTH_TRY(fresh.front().borrow(descriptor, std::move(description)));
    borrowed.splice(borrowed.end(), fresh, file = fresh.begin());
  }
  const berth_tensor_info &tensor = binding.info;
  if (offset > file->size() || tensor.bytes > file->size() - offset)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "'%s' takes %zu bytes from %" PRIu64 " on, but its file has %" PRIu64,
                         tensor.name, tensor.bytes, offset, file->size());
  if (!file->isWritable() && tensor.role != BERTH_ROLE_FROZEN)
    return Status::error(BERTH_INVALID_ARGUMENT, "steps change '%s', but its file is only read",
                         tensor.name);
  homes[indexOf(&binding)].current = {.file = &*file, .offset = offset};
  return {};
}

Status Homes::makeWritable(const Binding *binding) {
  Places &places = homes[indexOf(binding)];
  if (places.current.memory || (places.current.file && places.current.file->isWritable()))
    return {};
  places.current = places.own;
  return places.own.exists() ? Status() : takeRoom({&binding, 1});
}

Status Homes::write(const Binding *binding, size_t offset, const void *data, size_t bytes) {
  BERTH_TRY(makeWritable(binding));
  const Home &home = of(binding);
  if (home.memory)
    return device->copyToHost(home.memory + home.offset + offset, data, bytes);
  for (size_t done = 0; done < bytes; done += bounceBytes) {
    size_t count = std::min(bounceBytes, bytes - done);
    BERTH_TRY(device->copyToHost(bounce.data(), static_cast<const char *>(data) + done, count));
    BERTH_TRY(home.file->write(home.offset + offset + done, bounce.data(), count));
  }
  return {};
}

Status Homes::read(const Binding *binding, size_t offset, void *outData, size_t bytes) {
  const Home &home = of(binding);
  if (home.memory)
    return device->copyToHost(outData, home.memory + home.offset + offset, bytes);
  for (size_t done = 0; done < bytes; done += bounceBytes) {
    size_t count = std::min(bounceBytes, bytes - done);
    BERTH_TRY(home.file->read(home.offset + offset + done, bounce.data(), count));
    BERTH_TRY(device->copyToHost(static_cast<char *>(outData) + done, bounce.data(), count));
  }
  return {};
}

Status Homes::fill(const Binding *binding, size_t offset, uint8_t byte, size_t bytes) {
  BERTH_TRY(makeWritable(binding));
  const Home &home = of(binding);
  if (home.memory) {
    std::fill_n(home.memory + home.offset + offset, bytes, static_cast<char>(byte));
    return {};
  }
  std::ranges::fill(bounce, static_cast<char>(byte));
  for (size_t done = 0; done < bytes; done += bounceBytes)
    BERTH_TRY(home.file->write(home.offset + offset + done, bounce.data(),
                               std::min(bounceBytes, bytes - done)));
  return {};
}

} // namespace berth::runtime
