// bf16 tensors, for the tests of any target's routines.

#pragma once

#include "runtime/abi/Halves.h"
#include "test/unit/support/HostTensor.h"

namespace berth::test {

/// The same layout, with each element rounded or widened.
template <typename To, typename From>
HostTensor<To> converted(const HostTensor<From> &tensor) {
  if (!tensor)
    return {};
  HostTensor<To> result(tensor.sizes, tensor.strides);
  std::ranges::transform(tensor.storage, std::begin(result.storage),
                         [](From x) { return narrow<To>(widen(x)); });
  return result;
}

} // namespace berth::test
