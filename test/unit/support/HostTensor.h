// HostTensor: a strided tensor that owns its elements, for the tests of any target's routines.

#pragma once

#include "runtime/abi/View.h"

#include <algorithm>
#include <numeric>
#include <random>
#include <valarray>
#include <vector>

namespace berth::test {

using Shape = std::vector<int64_t>;

/// Calls `visit` with every position in `sizes`, in row-major order.
template <typename Visit>
void forEachPosition(const Shape &sizes, Visit visit) {
  Shape position(sizes.size());
  for (bool more = true; more;) {
    visit(position);
    more = false;
    for (size_t axis = sizes.size(); !more && axis-- > 0;) {
      position[axis] = (position[axis] + 1) % sizes[axis];
      more = position[axis] != 0;
    }
  }
}

/// Strides of a dense tensor whose axes lie in `order`, outermost first; row-major by default.
inline Shape denseStrides(const Shape &sizes, Shape order = {}) {
  if (order.empty()) {
    order.resize(sizes.size());
    std::iota(order.begin(), order.end(), 0);
  }
  Shape strides(sizes.size());
  int64_t stride = 1;
  for (size_t rank = order.size(); rank-- > 0;) {
    strides[order[rank]] = stride;
    stride *= sizes[order[rank]];
  }
  return strides;
}

template <typename T>
struct HostTensor {
  /// An absent operand.
  HostTensor() = default;

  /// Zeros. Strides may be 0 or negative, and are row-major by default.
  explicit HostTensor(const Shape &sizes, const Shape &steps = {})
      : sizes(sizes), strides(steps.empty() ? denseStrides(sizes) : steps) {
    int64_t extent = 1;
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      extent += (sizes[axis] - 1) * std::abs(strides[axis]);
      offset -= (sizes[axis] - 1) * std::min<int64_t>(strides[axis], 0);
    }
    storage.resize(extent);
  }

  /// Uniform in [low, high), and rounded towards zero if T is not a float.
  HostTensor &randomize(std::mt19937 &random, double low = -1, double high = 1) {
    for (T &element : storage)
      element = static_cast<T>(std::uniform_real_distribution(low, high)(random));
    return *this;
  }

  explicit operator bool() const { return storage.size() != 0; }
  T &operator[](const Shape &position) { return storage[indexOf(position)]; }
  T operator[](const Shape &position) const { return storage[indexOf(position)]; }

  /// This tensor's layout, over `copy`, a copy of its storage.
  template <typename Element>
  runtime::View<Element> viewOf(Element *copy) const {
    runtime::View<Element> view{.data = copy + offset, .rank = static_cast<int>(sizes.size())};
    std::ranges::copy(sizes, view.sizes);
    std::ranges::copy(strides, view.strides);
    return view;
  }

  Shape sizes;
  Shape strides;
  int64_t offset = 0;
  std::valarray<T> storage; ///< Unlike a vector, holds bools as bools.

private:
  int64_t indexOf(const Shape &position) const {
    return std::inner_product(position.begin(), position.end(), strides.begin(), offset);
  }
};

} // namespace berth::test
