#include "runtime/abi/Poison.h"

#include "runtime/abi/Device.h"

// NOLINTBEGIN: AddressSanitizer's names. They are null unless it is loaded.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void *, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void *, size_t);
// NOLINTEND

namespace berth::runtime {

static size_t bytesBetween(void *const *arguments) {
  return static_cast<size_t>(static_cast<char *>(arguments[1]) - static_cast<char *>(arguments[0]));
}

void poison(Device &device, void *const *arguments) {
  static_cast<void>(device.fill(arguments[0], 0xff, bytesBetween(arguments)));
}

void allow(Device & /*device*/, void *const *arguments) {
  if (__asan_unpoison_memory_region != nullptr)
    __asan_unpoison_memory_region(arguments[0], bytesBetween(arguments));
}

void poisonAndForbid(Device &device, void *const *arguments) {
  allow(device, arguments);
  poison(device, arguments);
  if (__asan_poison_memory_region != nullptr)
    __asan_poison_memory_region(arguments[0], bytesBetween(arguments));
}

} // namespace berth::runtime
