// The routines that walk along one axis, or check indices: scatterAdd, cumsum and checkIndex.

#include "runtime/abi/cuda/Routines.h"
#include "runtime/abi/cuda/Tile.h"
#include "runtime/cuda/Strided.h"

#include <algorithm>

namespace berth::cuda {
namespace {

/// A view, seen as lines along one axis.
template <typename T>
struct Lines {
  View<T> starts;
  int64_t length;
  int64_t step;

  Lines(const View<T> &view, int64_t axis)
      : starts(view), length(view.sizes[axis]), step(view.strides[axis]) {
    starts.sizes[axis] = 1;
  }
};

/// Integers wrap around, as they do in generated kernels.
template <typename T, typename Term = T>
__device__ T add(T x, Term y) {
  if constexpr (std::is_integral_v<T>)
    return static_cast<T>(static_cast<uint64_t>(x) + static_cast<uint64_t>(y));
  else if constexpr (std::is_same_v<T, Term>)
    return x + y;
  else
    return x + widen(y);
}

/// Each element of `out` belongs to one thread, which adds its updates in order: no atomics, and
/// the bits of a sequential loop. `owners` threads, a power of two, share a line by the low bits of
/// the index. They all read every index, which is cheap beside a chain of dependent additions.
template <typename T, typename Update>
__global__ void scatterAddKernel(const FaultRecord *record, Lines<const int64_t> indices,
                                 Lines<const Update> updates, Lines<T> out, int64_t lines,
                                 int64_t owners) {
  int64_t line = threadInGrid() % lines;
  int64_t owner = threadInGrid() / lines;
  if (record->raised || owner >= owners)
    return;
  const int64_t *__restrict__ index = elementAt(indices.starts, line);
  const Update *__restrict__ update = elementAt(updates.starts, line);
  T *__restrict__ sums = elementAt(out.starts, line);
  for (int64_t i = 0; i < updates.length; ++i) {
    int64_t target = index[i * indices.step];
    target = target < 0 ? 0 : target;
    target = target < out.length ? target : out.length - 1;
    if ((target & (owners - 1)) == owner)
      sums[target * out.step] = add(sums[target * out.step], update[i * updates.step]);
  }
}

/// A warp scans a line, 32 elements at a time (Hillis and Steele). Floats are summed as doubles.
template <typename T>
__global__ void cumsumKernel(const FaultRecord *record, Lines<const T> input, Lines<T> out,
                             int64_t lines) {
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  int64_t line = threadInGrid() / threadsPerWarp;
  int lane = static_cast<int>(threadIdx.x % threadsPerWarp);
  if (record->raised || line >= lines)
    return;
  const T *source = elementAt(input.starts, line);
  T *destination = elementAt(out.starts, line);
  Sum carried = 0;
  for (int64_t first = 0; first < input.length; first += threadsPerWarp) {
    int64_t i = first + lane;
    Sum sum = i < input.length ? source[i * input.step] : 0;
    for (int distance = 1; distance < threadsPerWarp; distance *= 2) {
      Sum earlier = __shfl_up_sync(wholeWarp, sum, distance);
      if (lane >= distance)
        sum = add(earlier, sum);
    }
    sum = add(carried, sum);
    if (i < input.length)
      destination[i * out.step] = static_cast<T>(sum);
    carried = __shfl_sync(wholeWarp, sum, threadsPerWarp - 1);
  }
}

/// The minimum is the same in whatever order the threads arrive.
__global__ void findBadIndexKernel(FaultRecord *record, runtime::CheckIndex check,
                                   View<const int64_t> indices, int64_t count) {
  int64_t position = threadInGrid();
  if (record->raised || position >= count)
    return;
  int64_t index = *elementAt(indices, position);
  if ((index < check.lower || index >= check.upper) && index != check.allowed)
    atomicMin(&record->candidate, static_cast<unsigned long long>(position));
}

/// A kernel of its own, so that `raised` never changes while other threads read it.
__global__ void raiseFaultKernel(FaultRecord *record, runtime::CheckIndex check,
                                 View<const int64_t> indices, int64_t call) {
  auto position = static_cast<int64_t>(record->candidate);
  if (record->raised || position < 0)
    return;
  record->raised = true;
  record->fault = {call, position, *elementAt(indices, position), check.lower, check.upper};
}

} // namespace

template <typename T, typename Update>
void scatterAdd(Device &device, const runtime::ScatterAdd &settings, const View<const T> &base,
                const View<const int64_t> &indices, const View<const Update> &updates,
                const View<T> &out, Workspace /*workspace*/) {
  copyView(device, base, out);
  Lines<const Update> sources(updates, settings.axis);
  Lines<T> sums(out, settings.axis);
  // Lines are numbered within the updates, which may cover only a corner of the result.
  std::copy_n(sources.starts.sizes, updates.rank, sums.starts.sizes);

  constexpr int64_t enoughThreads = 1 << 16;
  constexpr int64_t updatesPerOwner = 8;
  int64_t lines = elementCount(sources.starts);
  int64_t owners = 1;
  while (lines * owners < enoughThreads &&
         owners < std::min(sums.length, sources.length / updatesPerOwner))
    owners *= 2;
  device.launch(scatterAddKernel<T, Update>, Grid::covering(lines * owners), device.faultRecord(),
                {indices, settings.axis}, sources, sums, lines, owners);
}

template <typename T>
void cumsum(Device &device, const runtime::Cumsum &settings, const View<const T> &input,
            const View<T> &out, Workspace /*workspace*/) {
  int64_t lines = elementCount(input) / input.sizes[settings.axis];
  device.launch(cumsumKernel<T>, Grid::covering(lines * threadsPerWarp), device.faultRecord(),
                {input, settings.axis}, {out, settings.axis}, lines);
}

void checkIndex(Device &device, const runtime::CheckIndex &settings,
                const View<const int64_t> &indices, Workspace /*workspace*/) {
  int64_t count = elementCount(indices);
  device.launch(findBadIndexKernel, Grid::covering(count), device.faultRecord(), settings, indices,
                count);
  device.launch(raiseFaultKernel, Grid{}, device.faultRecord(), settings, indices,
                device.currentCall());
}

void setSize(Device &device, const runtime::SetSize & /*settings*/,
             const View<const int64_t> &count, const View<int64_t> &out, Workspace /*workspace*/) {
  copyView(device, count, out);
  device.fetchCount(out.data);
}

int64_t countAt(Device &device, const void *address) { return device.countAt(address); }

template <typename T>
void assign(Device &device, const View<const T> &source, const View<T> &out) {
  if (elementCount(out) == 0)
    return;
  if (source.data)
    return copyView(device, source, out);
  device.fail(device.fill(out.data, 0, elementCount(out) * sizeof(T)));
}

BERTH_INSTANTIATE(&scatterAdd<float, float>, &scatterAdd<double, double>,
                  &scatterAdd<int64_t, int64_t>, &scatterAdd<Bf16, Bf16>, &scatterAdd<F16, F16>,
                  &scatterAdd<float, Bf16>, &scatterAdd<float, F16>, &cumsum<float>,
                  &cumsum<double>, &cumsum<int64_t>, &assign<float>, &assign<double>,
                  &assign<int64_t>, &assign<Bf16>, &assign<F16>, &assign<int8_t>);

} // namespace berth::cuda
