// How messages spell the roles and types of tensors.

#pragma once

#include "runtime/abi/ElementTypes.h"

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace berth::runtime {

/// A noun for messages: "frozen parameter".
const char *roleName(berth_role role);

inline std::span<const int64_t> shapeOf(const berth_tensor_info &tensor) {
  return {tensor.shape, tensor.rank};
}

/// "[4, 2]"
std::string shapeText(std::span<const int64_t> shape);

/// "F32[4, 2]", or "F32[batch, 2]"
std::string typeText(std::string_view dtype, std::span<const int64_t> shape);
std::string typeText(const berth_tensor_info &tensor);

} // namespace berth::runtime
