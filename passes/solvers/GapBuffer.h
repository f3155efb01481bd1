// GapBuffer: a sequence in which an edit takes time only for its distance from the last one.

#pragma once

#include <algorithm>
#include <cstddef>
#include <ranges>
#include <vector>

namespace berth::solvers {

template <typename T>
class GapBuffer {
public:
  size_t size() const { return items.size() - gapSize; }
  T operator[](size_t index) const { return items[index < gapBegin ? index : index + gapSize]; }
  auto view() const {
    return std::views::iota(0, static_cast<int>(size())) |
           std::views::transform([this](int index) { return (*this)[index]; });
  }

  /// The first position whose item fails a test that all before it pass.
  size_t partitionPoint(auto passes) const {
    const T *first = items.data();
    if (gapBegin > 0 && !passes(first[gapBegin - 1]))
      return std::partition_point(first, first + gapBegin - 1, passes) - first;
    first += gapSize;
    return std::partition_point(first + gapBegin, first + size(), passes) - first;
  }

  void clear() {
    gapBegin = 0;
    gapSize = items.size();
  }

  void insert(size_t index, T item) {
    if (gapSize == 0) {
      gapBegin = items.size();
      gapSize = items.size() + 2;
      items.resize(gapBegin + gapSize);
    }
    moveGapTo(index);
    items[gapBegin++] = item;
    --gapSize;
  }

  void append(T item) { insert(size(), item); }

  void erase(size_t index) {
    moveGapTo(index);
    ++gapSize;
  }

private:
  void moveGapTo(size_t index) {
    T *first = items.data();
    if (gapSize > 0 && index < gapBegin)
      std::copy_backward(first + index, first + gapBegin, first + gapBegin + gapSize);
    else if (gapSize > 0)
      std::copy(first + gapBegin + gapSize, first + index + gapSize, first + gapBegin);
    gapBegin = index;
  }

  std::vector<T> items;
  size_t gapBegin = 0;
  size_t gapSize = 0;
};

} // namespace berth::solvers
