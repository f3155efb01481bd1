// View: how a kernel addresses a tensor that it does not own.

#pragma once

#include <cstddef>
#include <cstdint>
#include <tuple>

namespace berth::runtime {

inline constexpr int maxViewRank = 8;

/// Element (i, j, ...) is `data[i * strides[0] + j * strides[1] + ...]`. A stride of 0 repeats
/// elements, and an axis of size 1 may have any stride. An absent optional operand has no data.
template <typename T>
struct View {
  T *data = nullptr;
  int rank = 0;
  int64_t sizes[maxViewRank] = {};
  int64_t strides[maxViewRank] = {};
};

/// Arena bytes that one launch may use as it likes, aligned as the target's tensors are.
struct Workspace {
  void *data = nullptr;
  size_t bytes = 0;
};

} // namespace berth::runtime

/// Emits instances of function templates, such as `&cumsum<float>`, without repeating their
/// signatures. An explicit instantiation through `decltype` crashes nvcc 13.
#define BERTH_INSTANTIATE(...) [[gnu::used]] static constexpr std::tuple instances(__VA_ARGS__)
