// The CPU device: host memory, and one pool of threads that all kernels share.

#pragma once

#include "runtime/abi/Device.h"
#include "runtime/abi/cpu/Kernels.h"
#include "runtime/cpu/Courier.h"
#include "runtime/cpu/ThreadPool.h"

namespace berth::cpu {

extern const runtime::Backend backend;
runtime::Status createDevice(const runtime::DeviceOptions &options,
                             std::unique_ptr<runtime::Device> &outDevice);

/// Calls run to completion inside `run`. One thread at a time may use a device.
class Device final : public runtime::Device {
public:
  ~Device() override;

  runtime::Status allocate(size_t bytes, void **outBlock) override;
  runtime::Status copyFromHost(void *destination, const void *source, size_t bytes) override;
  runtime::Status copyToHost(void *destination, const void *source, size_t bytes) override;
  runtime::Status fill(void *destination, uint8_t byte, size_t bytes) override;
  runtime::Status run(std::span<const runtime::Call> calls) override;
  runtime::Status finish(std::optional<runtime::IndexFault> &outFault) override;

  runtime::Status openLink(std::span<runtime::Transfer> /*slots*/) override {
    return courier.open();
  }
  runtime::Status startTransfer(runtime::Transfer &slot,
                                const runtime::Transfer::Route &route) override {
    courier.start(slot, route);
    return {};
  }
  runtime::Status awaitTransfer(runtime::Transfer &slot) override { return courier.await(slot); }
  runtime::Status settleTransfers() override { return courier.settle(); }

  int threads() const { return threadCount; }

  /// Calls `body(index, thread)` for each index in [0, count). Calls that overlap in time differ in
  /// `thread`, which is less than `threads()`.
  template <typename Body>
  void forEachTask(int64_t count, const Body &body) {
    forEachTask(count, Dealing::InRuns, body);
  }

  /// With a bookmark they are always dealt in order, so that those done are the first.
  template <typename Body>
  void forEachTask(int64_t count, Dealing dealing, const Body &body) {
    if (bookmark == nullptr) {
      runTasks(count, dealing, body, abandonSignal);
      return;
    }
    const int64_t first = bookmark->tasksDone;
    const auto rest = [&](int64_t index, int thread) { body(first + index, thread); };
    bookmark->tasksDone += runTasks(count - first, Dealing::InOrder, rest, bookmark->stop);
    bookmark->isUnfinished = bookmark->tasksDone < count;
  }

  /// The task that a thread is likely to get after this one.
  int64_t taskAfter(int64_t task) const { return task + (bookmark == nullptr ? 1 : threadCount); }

  /// Stops the run after the current call. `run` fills in the fault's `call`.
  void reject(const runtime::IndexFault &index) { fault = index; }

private:
  friend runtime::Status createDevice(const runtime::DeviceOptions &options,
                                      std::unique_ptr<runtime::Device> &outDevice);

  struct Mapping {
    void *address;
    size_t bytes;
    Mapping *next;
  };

  explicit Device(int threads) : threadCount(threads) {}

  template <typename Body>
  int64_t runTasks(int64_t count, Dealing dealing, const Body &body,
                   const std::atomic<bool> *stop) {
    const auto task = [](const void *context, int64_t index, int thread) {
      (*static_cast<const Body *>(context))(index, thread);
    };
    return pool.run(count, dealing, task, &body, stop);
  }

  int threadCount;
  Mapping *mappings = nullptr;
  std::optional<runtime::IndexFault> fault;
  Courier courier;
  ThreadPool pool;
};

} // namespace berth::cpu
