// How generated kernels find the sizes that vary from call to call.

#pragma once

#include <cstdint>

namespace berth::runtime {

inline int64_t within(int64_t number, int64_t lowest, int64_t highest) {
  if (number < lowest)
    return lowest;
  return number < highest ? number : highest;
}

/// What an iteration has of `whole`. Its number takes the place of an address among the arguments.
inline int64_t pieceOf(int64_t whole, int64_t length, const void *iteration) {
  return within(whole - (reinterpret_cast<intptr_t>(iteration) * length), 0, length);
}

/// How many times `size` fits in its bound, up to `cap`.
inline int64_t headroomOf(int64_t size, int64_t bound, int64_t cap) {
  return within(bound / within(size, 1, bound), 1, cap);
}

} // namespace berth::runtime
