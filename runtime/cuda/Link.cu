// A file is read and written by host functions in the stream, each next to a copy between the GPU
// and the staging memory. So the host never waits within a step, and needs no thread of its own.

#include "runtime/cuda/Link.h"

#include "runtime/abi/Spaces.h"
#include "runtime/cuda/Errors.h"

#include <algorithm>
#include <utility>

namespace berth::cuda {

using runtime::Status;
using runtime::Transfer;

static constexpr size_t mostErrands = 4096;

Link::~Link() {
  if (stream) {
    cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
  }
  ends.push_back(ready);
  for (cudaEvent_t event : ends)
    if (event)
      cudaEventDestroy(event);
  for (void *block : blocks)
    cudaFreeHost(block);
}

Status Link::open(std::span<Transfer> slots) {
  firstSlot = slots.data();
  errands.resize(mostErrands);
  ends.resize(slots.size());
  BERTH_TRY_CUDA(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  BERTH_TRY_CUDA(cudaEventCreateWithFlags, &ready, cudaEventDisableTiming);
  for (cudaEvent_t &end : ends)
    BERTH_TRY_CUDA(cudaEventCreateWithFlags, &end, cudaEventDisableTiming);
  return allocate(runtime::stagingBytes, &staging);
}

Status Link::allocate(size_t bytes, void **outBlock) {
  blocks.reserve(blocks.size() + 1);
  BERTH_TRY_CUDA(cudaMallocHost, outBlock, bytes);
  blocks.push_back(*outBlock);
  return {};
}

void Link::runErrand(void *link) {
  auto &self = *static_cast<Link *>(link);
  auto [file, offset, bytes, isStore] = self.errands[self.finished++];
  if (self.failure.ok())
    self.failure = isStore ? file->write(offset, self.staging, bytes)
                           : file->read(offset, self.staging, bytes);
}

Status Link::queueErrand(const Errand &errand) {
  if (queued == errands.size()) {
    BERTH_TRY_CUDA(cudaStreamSynchronize, stream);
    queued = finished = 0;
  }
  errands[queued] = errand;
  BERTH_TRY_CUDA(cudaLaunchHostFunc, stream, runErrand, this);
  ++queued;
  return {};
}

Status Link::start(Transfer &transfer, const Transfer::Route &route, cudaStream_t kernels) {
  auto copy = [&](void *near, void *far, size_t bytes) {
    return statusOf(cudaMemcpyAsync(route.isStore ? far : near, route.isStore ? near : far, bytes,
                                    cudaMemcpyDefault, stream),
                    "cudaMemcpyAsync");
  };
  BERTH_TRY_CUDA(cudaEventRecordWithFlags, ready, kernels, cudaEventRecordDefault);
  BERTH_TRY_CUDA(cudaStreamWaitEvent, stream, ready, 0);
  if (!route.file)
    BERTH_TRY(copy(route.near, route.memory + route.offset, route.bytes));
  for (size_t done = 0; route.file && done < route.bytes; done += runtime::stagingBytes) {
    size_t bytes = std::min(runtime::stagingBytes, route.bytes - done);
    if (route.isStore)
      BERTH_TRY(copy(route.near + done, staging, bytes));
    BERTH_TRY(queueErrand({route.file, route.offset + done, bytes, route.isStore}));
    if (!route.isStore)
      BERTH_TRY(copy(route.near + done, staging, bytes));
  }
  BERTH_TRY_CUDA(cudaEventRecordWithFlags, ends[&transfer - firstSlot], stream,
                 cudaEventRecordDefault);
  return {};
}

Status Link::await(Transfer &transfer, cudaStream_t kernels) {
  BERTH_TRY_CUDA(cudaStreamWaitEvent, kernels, ends[&transfer - firstSlot], 0);
  return {};
}

Status Link::settle() {
  BERTH_TRY_CUDA(cudaStreamSynchronize, stream);
  queued = finished = 0;
  return std::exchange(failure, {});
}

} // namespace berth::cuda
