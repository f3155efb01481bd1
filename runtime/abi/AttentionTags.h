// How attention compares the tags of a key with those of a query. Every target asks here.

#pragma once

#include "runtime/abi/Math.h"

namespace berth::runtime {

struct TagRelations {
  /// How a key's tag can stand to a query's.
  enum Outcome : uint8_t { Less = 1, Equal = 2, Greater = 4, Any = 7 };

  static constexpr int maxTags = 8;

  /// An octal digit for each tag, from the lowest: the outcomes with which the key is seen.
  int64_t digits = 0;

  BERTH_INLINE int allowed(int64_t tag) const {
    return static_cast<int>(digits >> (3 * tag) & Any);
  }
  BERTH_INLINE bool admits(int64_t tag, int64_t ofKey, int64_t ofQuery) const {
    return (allowed(tag) & (ofKey == ofQuery ? Equal : ofKey < ofQuery ? Less : Greater)) != 0;
  }
};

} // namespace berth::runtime
