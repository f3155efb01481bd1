// Kernels that expose any use of the arena that the plan does not allow. Tables call them only
// under BERTH_POISON_ARENA. Each works on the bytes between its two arguments.

#pragma once

#include "runtime/Device.h"

// NOLINTBEGIN: AddressSanitizer's names. They are null unless it is loaded.
extern "C" [[gnu::weak]] void __asan_poison_memory_region(const volatile void *, size_t);
extern "C" [[gnu::weak]] void __asan_unpoison_memory_region(const volatile void *, size_t);
// NOLINTEND

namespace berth::runtime {

inline size_t bytesBetween(void *const *arguments) {
  return static_cast<size_t>(static_cast<char *>(arguments[1]) - static_cast<char *>(arguments[0]));
}

/// Fills a dead range with NaNs, so that any later use spoils the results.
inline void poison(Device &device, void *const *arguments) {
  static_cast<void>(device.fill(arguments[0], 0xff, bytesBetween(arguments)));
}

/// CPU: AddressSanitizer sees the arena as one object, unless it is told which parts are live.
inline void allow(Device & /*device*/, void *const *arguments) {
  if (__asan_unpoison_memory_region != nullptr)
    __asan_unpoison_memory_region(arguments[0], bytesBetween(arguments));
}

inline void poisonAndForbid(Device &device, void *const *arguments) {
  allow(device, arguments);
  poison(device, arguments);
  if (__asan_poison_memory_region != nullptr)
    __asan_poison_memory_region(arguments[0], bytesBetween(arguments));
}

} // namespace berth::runtime
