// The CPU device.

#include "runtime/cpu/Device.h"

#include "runtime/abi/Instructions.h"

#include <cerrno>
#include <chrono>
#include <cstring>
#include <new>
#include <sys/mman.h>
#include <utility>

namespace berth::cpu {

using runtime::Status;

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t hugePageBytes = size_t{2} << 20U;

/// Several ranges for each thread, so that one that starts late or runs slowly holds up little.
constexpr int64_t rangesPerThread = 8;
/// A few milliseconds of work, after which a thread sees whether the run was cancelled.
constexpr int64_t grainsBetweenLooks = 256;
constexpr int64_t mostLooks = 4096;

} // namespace

Status createDevice(const runtime::DeviceOptions &options,
                    std::unique_ptr<runtime::Device> &outDevice) {
  BERTH_TRY(runtime::requireInstructions(runtime::instructionsOfThisFile));
  if (options.threads < 1)
    return Status::error(BERTH_INVALID_ARGUMENT, "a device needs at least 1 thread, not %d",
                         options.threads);
  std::unique_ptr<Device> device(new (std::nothrow) Device(options.threads));
  if (!device)
    return Status::error(BERTH_OUT_OF_MEMORY, "no memory for a device");
  if (Status status = device->pool.start(options.threads); !status.ok())
    return status;
  outDevice = std::move(device);
  return {};
}

Device::~Device() {
  while (mappings != nullptr) {
    munmap(mappings->address, mappings->bytes);
    delete std::exchange(mappings, mappings->next);
  }
}

Status Device::allocate(size_t bytes, void **outBlock) {
  const auto fail = [&](int error) {
    return Status::error(BERTH_OUT_OF_MEMORY, "cannot allocate %zu bytes: %s", bytes,
                         std::strerror(error));
  };
  // The slack lets the block start on a huge page. Never touched, it never becomes resident.
  if (bytes > SIZE_MAX - hugePageBytes)
    return fail(ENOMEM);
  const size_t mapped = bytes + hugePageBytes;
  void *address = mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (address == MAP_FAILED)
    return fail(errno);
  auto *mapping = new (std::nothrow) Mapping{.address = address, .bytes = mapped, .next = mappings};
  if (mapping == nullptr) {
    munmap(address, mapped);
    return fail(ENOMEM);
  }
  mappings = mapping;

  size_t space = mapped;
  *outBlock = std::align(hugePageBytes, bytes, address, space);
#ifdef MADV_HUGEPAGE
  // Only whole pages, lest the last one overshoot the plan. Refusal costs speed and nothing else.
  madvise(*outBlock, bytes - (bytes % hugePageBytes), MADV_HUGEPAGE);
#endif
  return {};
}

Status Device::copyFromHost(void *destination, const void *source, size_t bytes) {
  if (bytes != 0)
    std::memmove(destination, source, bytes);
  return {};
}

Status Device::copyToHost(void *destination, const void *source, size_t bytes) {
  return copyFromHost(destination, source, bytes);
}

Status Device::fill(void *destination, uint8_t byte, size_t bytes) {
  if (bytes != 0)
    std::memset(destination, byte, bytes);
  return {};
}

Status Device::run(std::span<const runtime::Call> calls) {
  for (size_t i = 0; i < calls.size() && !fault; ++i) {
    const Clock::time_point start = stopwatch != nullptr ? Clock::now() : Clock::time_point();
    calls[i].kernel(*this, calls[i].arguments);
    if (stopwatch != nullptr)
      stopwatch->record(calls[i], std::chrono::duration<double>(Clock::now() - start).count(),
                        nullptr);
    if (fault)
      fault->call = static_cast<int64_t>(i);
  }
  return {};
}

Status Device::finish(std::optional<runtime::IndexFault> &outFault) {
  outFault = std::exchange(fault, std::nullopt);
  return {};
}

Device &deviceOf(runtime::Device &device) { return static_cast<Device &>(device); }

void forEachRange(Device &device, int64_t count, int64_t grain, const void *context,
                  RangeBody body) {
  if (count <= 0)
    return;
  grain = grain < 1 ? 1 : grain;
  const int64_t grains = ((count - 1) / grain) + 1;
  const int64_t shared = device.threads() == 1 ? 1 : rangesPerThread * device.threads();
  const int64_t ranges =
      math::maxsi(math::minsi(grains, shared), math::minsi(grains / grainsBetweenLooks, mostLooks));
  if (ranges == 1) {
    body(context, 0, count);
    return;
  }
  device.forEachTask(ranges, [&](int64_t index, int /*thread*/) {
    const int64_t begin = grains * index / ranges * grain;
    const int64_t end = grains * (index + 1) / ranges * grain;
    body(context, begin, end < count ? end : count);
  });
}

const runtime::Backend backend = {createDevice};

} // namespace berth::cpu
