// Gives bindings their first values.

#pragma once

#include "runtime/model/Program.h"

#include <functional>
#include <optional>

namespace berth::runtime {

/// The byte that the whole first value is made of, if there is one.
std::optional<uint8_t> repeatedByte(const Binding &binding);

using TakeChunk = std::function<Status(const void *data, size_t bytes)>;

/// Hands the first value to `take` in order, in chunks of whole elements. Random values are made on
/// the host, from only the seed, the binding's name and the element's position. So they are the
/// same on every target, and adding a parameter changes no other.
Status forEachInitialChunk(const Binding &binding, uint64_t seed, const TakeChunk &take);

} // namespace berth::runtime
