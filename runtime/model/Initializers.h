// Gives bindings their first values.

#pragma once

#include "runtime/model/Program.h"

#include <functional>

namespace berth::runtime {

/// Random values are made on the host, from only the seed, the binding's name and the element's
/// position. So they are the same on every target, and adding a parameter changes no other.
Status applyInitializer(const Binding &binding, uint64_t seed, Device &device, void *destination);

using TakeChunk = std::function<Status(const void *data, size_t bytes)>;

/// Hands the same values to `take` in order, in chunks of whole elements.
Status forEachInitialChunk(const Binding &binding, uint64_t seed, const TakeChunk &take);

} // namespace berth::runtime
