// scatterAdd, cumsum, checkIndex and the routines for sizes. They walk tensors a line at a time.

#include "runtime/cpu/Device.h"

namespace berth::cpu {
namespace {

using math::maxsi;
using math::minsi;

/// Elements below which a thread is not worth waking.
constexpr int64_t elementsPerTask = 1 << 15;

/// The lines of a shape along one axis, numbered in row-major order of the other axes.
class Lines {
public:
  /// A scalar has one line of one element.
  template <typename T>
  Lines(const View<T> &shape, int axis)
      : length(shape.rank == 0 ? 1 : shape.sizes[axis]), sizes(shape.sizes), rank(shape.rank),
        axis(axis) {
    for (int other = 0; other < rank; ++other)
      count *= other == axis ? 1 : sizes[other];
  }

  template <typename T>
  T *start(const View<T> &view, int64_t line) const {
    T *data = view.data;
    for (int other = rank - 1; other >= 0 && line != 0; --other) {
      if (other != axis) {
        data += line % sizes[other] * view.strides[other];
        line /= sizes[other];
      }
    }
    return data;
  }

  template <typename Body>
  void inParallel(Device &device, const Body &body) const {
    parallelFor(device, count, (elementsPerTask / length) + 1, [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line)
        body(line);
    });
  }

  int64_t length;
  int64_t count = 1;

private:
  const int64_t *sizes;
  int rank;
  int axis;
};

/// The axis along which a dense tensor's elements are adjacent.
template <typename T>
int innermostAxis(const View<T> &dense) {
  for (int axis = 0; axis < dense.rank; ++axis)
    if (dense.sizes[axis] > 1 && dense.strides[axis] == 1)
      return axis;
  return 0;
}

template <typename T>
View<T> slice(View<T> view, int axis, int64_t begin, int64_t end) {
  view.data += begin * view.strides[axis];
  view.sizes[axis] = end - begin;
  return view;
}

template <typename T, typename Term = T>
T add(T a, Term b) {
  if constexpr (std::is_integral_v<T>)
    return math::addi(a, b);
  else if constexpr (std::is_same_v<T, Term>)
    return a + b;
  else
    return a + widen(b);
}

template <typename T>
void copy(Device &device, const View<const T> &source, const View<T> &out) {
  const int axis = innermostAxis(out);
  const Lines lines(out, axis);
  lines.inParallel(device, [&](int64_t line) {
    const T *from = lines.start(source, line);
    T *to = lines.start(out, line);
    const int64_t stride = source.strides[axis];
    for (int64_t i = 0, length = lines.length; i < length; ++i)
      to[i] = from[i * stride];
  });
}

/// Updates that meet in one element are added in their order along `axis`.
template <typename T, typename Update>
void addUpdates(int axis, const View<const int64_t> &indices, const View<const Update> &updates,
                View<T> out) {
  const int64_t lastIndex = out.sizes[axis] - 1;
  const int inner = innermostAxis(out);
  // From here on, only an index moves along the axis.
  const int64_t indexStride = out.strides[axis];
  out.strides[axis] = 0;
  const auto offsetOf = [&](int64_t index) {
    return minsi(maxsi<int64_t>(index, 0), lastIndex) * indexStride;
  };

  const Lines lines(updates, inner);
  const int64_t length = lines.length;
  for (int64_t line = 0; line < lines.count; ++line) {
    const int64_t *index = lines.start(indices, line);
    const Update *update = lines.start(updates, line);
    T *target = lines.start(out, line);
    if (indices.strides[inner] == 0 && updates.strides[inner] == 1 && out.strides[inner] == 1) {
      target += offsetOf(*index); // A whole row moves, as in the gradient of an embedding.
      BERTH_SIMD
      for (int64_t i = 0; i < length; ++i)
        target[i] = add(target[i], update[i]);
      continue;
    }
    for (int64_t i = 0; i < length; ++i) {
      T &element = target[offsetOf(index[i * indices.strides[inner]]) + (i * out.strides[inner])];
      element = add(element, update[i * updates.strides[inner]]);
    }
  }
}

} // namespace

template <typename T, typename Update>
void scatterAdd(Device &device, const runtime::ScatterAdd &settings, const View<const T> &base,
                const View<const int64_t> &indices, const View<const Update> &updates,
                const View<T> &out, Workspace /*workspace*/) {
  if (base.data != out.data)
    copy(device, base, out);

  // Updates that differ along another axis never meet, so threads share the longest of those.
  const auto axis = static_cast<int>(settings.axis);
  int shared = -1;
  for (int other = 0; other < updates.rank; ++other)
    if (other != axis && (shared < 0 || updates.sizes[other] > updates.sizes[shared]))
      shared = other;
  if (shared < 0)
    return addUpdates(axis, indices, updates, out);
  const int64_t least = shared == innermostAxis(out) ? 256 : 1;
  const int64_t grain = maxsi(least, elementsPerTask / Lines(updates, shared).count);
  parallelFor(device, updates.sizes[shared], grain, [&](int64_t begin, int64_t end) {
    addUpdates(axis, slice(indices, shared, begin, end), slice(updates, shared, begin, end),
               slice(out, shared, begin, end));
  });
}

template <typename T>
void cumsum(Device &device, const runtime::Cumsum &settings, const View<const T> &input,
            const View<T> &out, Workspace /*workspace*/) {
  // Floats are summed as doubles, as PyTorch sums them.
  using Sum = std::conditional_t<std::is_integral_v<T>, T, double>;
  const auto axis = static_cast<int>(settings.axis);
  const Lines lines(out, axis);
  lines.inParallel(device, [&](int64_t line) {
    const T *from = lines.start(input, line);
    T *to = lines.start(out, line);
    Sum sum = 0;
    for (int64_t i = 0; i < lines.length; ++i) {
      sum = add<Sum, Sum>(sum, from[i * input.strides[axis]]);
      to[i * out.strides[axis]] = static_cast<T>(sum);
    }
  });
}

void checkIndex(Device &device, const runtime::CheckIndex &settings,
                const View<const int64_t> &indices, Workspace /*workspace*/) {
  const int axis = maxsi(indices.rank - 1, 0);
  const Lines lines(indices, axis);
  const int64_t stride = indices.strides[axis];
  const int64_t distinct = stride == 0 ? 1 : lines.length;
  for (int64_t line = 0; line < lines.count; ++line) {
    const int64_t *index = lines.start(indices, line);
    for (int64_t i = 0; i < distinct; ++i) {
      const int64_t value = index[i * stride];
      if ((value < settings.lower || value >= settings.upper) && value != settings.allowed)
        return device.reject({.element = (line * lines.length) + i,
                              .value = value,
                              .lower = settings.lower,
                              .upper = settings.upper});
    }
  }
}

void setSize(Device & /*device*/, const runtime::SetSize & /*settings*/,
             const View<const int64_t> &count, const View<int64_t> &out, Workspace /*workspace*/) {
  *out.data = *count.data;
}

int64_t countAt(Device & /*device*/, const void *address) {
  return *static_cast<const int64_t *>(address);
}

template <typename T>
void assign(Device &device, const View<const T> &source, const View<T> &out) {
  const Lines lines(out, 0);
  if (lines.count * lines.length == 0 || source.data == out.data)
    return;
  if (source.data != nullptr)
    return copy(device, source, out);
  __builtin_memset(static_cast<void *>(out.data), 0, lines.count * lines.length * sizeof(T));
}

BERTH_INSTANTIATE(&scatterAdd<float, float>, &scatterAdd<double, double>,
                  &scatterAdd<int64_t, int64_t>, &scatterAdd<Bf16, Bf16>, &scatterAdd<F16, F16>,
                  &scatterAdd<float, Bf16>, &scatterAdd<float, F16>, &cumsum<float>,
                  &cumsum<double>, &cumsum<int64_t>, &assign<float>, &assign<double>,
                  &assign<int64_t>, &assign<Bf16>, &assign<F16>, &assign<int8_t>);

} // namespace berth::cpu
