// F16: IEEE's half-precision float, which files may hold though no model does.

#pragma once

#include <bit>
#include <cstdint>

namespace berth::runtime {

enum class F16 : uint16_t {};

inline float toFloat(F16 half) {
  auto bits = static_cast<uint32_t>(half);
  uint32_t magnitude = (bits & 0x7fffU) << 13;
  float value = (bits & 0x7c00U) == 0x7c00U ? std::bit_cast<float>(magnitude | 0x7f800000U)
                : (bits & 0x7c00U) == 0     ? static_cast<float>(bits & 0x3ffU) * 0x1p-24F
                                            : std::bit_cast<float>(magnitude + (112U << 23));
  return (bits & 0x8000U) != 0 ? -value : value;
}

} // namespace berth::runtime
