// The kernels that start transfers and wait for them. They are the same on every target.

#pragma once

#include "runtime/abi/Program.h"

namespace berth::runtime {

/// These take the model's mover, the address in the arena, and then as numbers: 1 more than the
/// binding, or 0 for the arena that is away; the offset there; the bytes; and a slot that no other
/// transfer under way has.
void fetch(Device &device, void *const *arguments);
void store(Device &device, void *const *arguments);
/// Of a binding that ranks share, only this rank's part. A fetch gives zeros for the rest.
void fetchLocal(Device &device, void *const *arguments);
void storeLocal(Device &device, void *const *arguments);

/// Takes the mover, and the slot.
void await(Device &device, void *const *arguments);

/// For tests. Takes the mover, and the offsets of a dead range of the arena that is away.
void poisonSpill(Device &device, void *const *arguments);

} // namespace berth::runtime
