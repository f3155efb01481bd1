// Walking strided views, in the routines' kernels.

#pragma once

#include "runtime/abi/cuda/Device.h"
#include "runtime/abi/cuda/Pack.h"

namespace berth::cuda {

template <typename T>
int64_t elementCount(const View<T> &view) {
  int64_t count = 1;
  for (int axis = 0; axis < view.rank; ++axis)
    count *= view.sizes[axis];
  return count;
}

inline __device__ int64_t threadInGrid() {
  return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x;
}

/// The element at a row-major position.
template <typename T>
__device__ T *elementAt(const View<T> &view, int64_t position) {
  int64_t offset = 0;
  // A fixed trip count unrolls, which keeps the view out of local memory.
  for (int axis = runtime::maxViewRank - 1; axis > 0; --axis) {
    if (axis < view.rank) {
      offset += position % view.sizes[axis] * view.strides[axis];
      position /= view.sizes[axis];
    }
  }
  return view.data + offset + position * view.strides[0];
}

/// Drops axes of size 1 and merges those that nest in both views, since each costs a division.
template <typename T>
void mergeAxes(View<const T> &source, View<T> &destination) {
  int rank = 0;
  for (int axis = 0; axis < destination.rank; ++axis) {
    int64_t size = destination.sizes[axis];
    if (size == 1)
      continue;
    auto nests = [&](const auto &view) {
      return view.strides[rank - 1] == view.strides[axis] * size;
    };
    if (rank > 0 && nests(source) && nests(destination))
      size *= destination.sizes[--rank];
    source.strides[rank] = source.strides[axis];
    destination.strides[rank] = destination.strides[axis];
    source.sizes[rank] = destination.sizes[rank] = size;
    ++rank;
  }
  source.rank = destination.rank = rank;
}

/// Whether the last axis divides into aligned packs.
template <typename T>
bool liesInPacks(const View<T> &view) {
  int last = view.rank - 1;
  bool packed = last >= 0 && view.strides[last] == 1 && view.sizes[last] % partsPerPack == 0;
  for (int axis = 0; axis < last; ++axis)
    packed &= view.strides[axis] % partsPerPack == 0;
  return packed && startsPack(view.data);
}

template <typename T>
__global__ void copyKernel(const FaultRecord *record, View<const T> source, View<T> destination,
                           int64_t count) {
  int64_t position = threadInGrid();
  if (!record->raised && position < count)
    *elementAt(destination, position) = *elementAt(source, position);
}

/// Unless it is `packed` too, the source has a stride of `step` within a pack.
template <typename T>
__global__ void copyPacksKernel(const FaultRecord *record, View<const T> source, bool packed,
                                int64_t step, View<T> destination, int64_t count) {
  int64_t position = threadInGrid() * partsPerPack;
  if (record->raised || position >= count)
    return;
  const T *first = elementAt(source, position);
  Pack<T> pack = loadPack(first, packed);
  if (!packed) {
    BERTH_UNROLL
    for (int part = 0; part < partsPerPack; ++part)
      pack.parts[part] = first[part * step];
  }
  storePack(elementAt(destination, position), pack);
}

/// Does nothing if `source` already is `destination`.
template <typename T>
void copyView(Device &device, View<const T> source, View<T> destination) {
  if (source.data == destination.data)
    return;
  mergeAxes(source, destination);
  int64_t count = elementCount(destination);
  if (liesInPacks(destination))
    device.launch(copyPacksKernel<T>, Grid::covering(count / partsPerPack), device.faultRecord(),
                  source, liesInPacks(source), source.strides[source.rank - 1], destination, count);
  else
    device.launch(copyKernel<T>, Grid::covering(count), device.faultRecord(), source, destination,
                  count);
}

} // namespace berth::cuda
