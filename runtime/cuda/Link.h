// Link: a stream of its own on which a GPU's transfers run beside its kernels.

#pragma once

#include "runtime/abi/Device.h"

#include <cuda_runtime.h>

#include <vector>

namespace berth::cuda {

/// Its GPU must be the current one for every call.
class Link {
public:
  Link() = default;
  Link(const Link &) = delete;
  Link &operator=(const Link &) = delete;
  ~Link();

  runtime::Status open(std::span<runtime::Transfer> slots);
  runtime::Status allocate(size_t bytes, void **outBlock);

  /// After all that is queued on `kernels`.
  runtime::Status start(runtime::Transfer &transfer, const runtime::Transfer::Route &route,
                        cudaStream_t kernels);
  /// Only that stream waits.
  runtime::Status await(runtime::Transfer &transfer, cudaStream_t kernels);
  /// The host waits, and learns whether a file has failed.
  runtime::Status settle();

private:
  /// A part of a transfer, between a file and the staging memory.
  struct Errand {
    const runtime::FarFile *file;
    uint64_t offset;
    size_t bytes;
    bool isStore;
  };

  static void runErrand(void *link);
  runtime::Status queueErrand(const Errand &errand);

  const runtime::Transfer *firstSlot = nullptr;
  cudaStream_t stream = nullptr;
  cudaEvent_t ready = nullptr;
  std::vector<cudaEvent_t> ends; ///< For each slot.
  std::vector<void *> blocks;
  void *staging = nullptr;

  /// CUDA's thread runs them in order. It has `finished` and `failure` until the host has waited.
  std::vector<Errand> errands;
  size_t queued = 0;
  size_t finished = 0;
  runtime::Status failure;
};

} // namespace berth::cuda
