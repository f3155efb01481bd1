// Flaws: the values of a tensor that must not take the place of good ones in a file.

#pragma once

#include "runtime/abi/ElementTypes.h"
#include "runtime/abi/Status.h"

#include <algorithm>
#include <cstring>
#include <span>

namespace berth::runtime {

struct Flaws {
  bool hasNan = false;
  bool hasInfinity = false;

  bool any() const { return hasNan || hasInfinity; }

  /// Without its sign, an infinity is the largest pattern of bits that is not a NaN.
  template <typename Bits>
  void scanAs(std::span<const char> chunk, Bits infinity) {
    Bits largest = 0;
    for (size_t offset = 0; offset + sizeof(Bits) <= chunk.size(); offset += sizeof(Bits)) {
      Bits bits;
      std::memcpy(&bits, &chunk[offset], sizeof bits);
      largest = std::max(largest, static_cast<Bits>(static_cast<Bits>(bits << 1) >> 1));
    }
    hasNan |= largest > infinity;
    hasInfinity |= largest == infinity;
  }

  void scan(std::span<const char> chunk, std::string_view dtype) {
    if (dtype == dtypeName(BERTH_F64))
      scanAs(chunk, uint64_t{0x7ff} << 52);
    else if (dtype == dtypeName(BERTH_F32))
      scanAs(chunk, uint32_t{0xff} << 23);
    else if (dtype == dtypeName(BERTH_BF16))
      scanAs(chunk, uint16_t{0xff << 7});
    else if (dtype == dtypeName(BERTH_F16))
      scanAs(chunk, uint16_t{0x1f << 10});
  }

  Status refusal(const char *tensor, const char *path) const {
    return Status::error(BERTH_FILE_ERROR,
                         "'%s' holds %s, so '%s' is left as it was; check the data, lower the "
                         "learning rate, or skip updates that are not finite",
                         tensor, hasNan ? "NaN" : "an infinity", path);
  }
};

} // namespace berth::runtime
