// Kernels that expose any use of the arena that the plan does not allow. Tables call them only
// under BERTH_POISON_ARENA. Each works on the bytes between its two arguments.

#pragma once

#include "runtime/abi/Program.h"

namespace berth::runtime {

/// Fills a dead range with NaNs, so that any later use spoils the results.
void poison(Device &device, void *const *arguments);
/// CPU: AddressSanitizer sees the arena as one object, unless it is told which parts are live.
void allow(Device &device, void *const *arguments);
void poisonAndForbid(Device &device, void *const *arguments);

} // namespace berth::runtime
