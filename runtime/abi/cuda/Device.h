// The CUDA device: streams, graphs, a cuBLAS handle, and the record that stops a step at a bad
// index.

#pragma once

#include "runtime/abi/Device.h"
#include "runtime/abi/View.h"

#include <cuda_runtime.h>

#include <array>
#include <map>
#include <type_traits>
#include <utility>

struct cublasContext;

namespace berth::cuda {

class Cudnn;
class Link;

using runtime::View;
using runtime::Workspace;

/// Lives on the device, so that the host need not wait for a check before it queues the rest of
/// the step. Every generated kernel reads `raised` first, and does nothing if it is set.
struct FaultRecord {
  bool raised = false;
  /// The first bad element that the running check has seen. Of the type that `atomicMin` takes.
  unsigned long long candidate = ~0ULL;
  runtime::IndexFault fault;
};

/// A one-dimensional launch.
struct Grid {
  int64_t blocks = 1;
  int threads = 1;

  /// At least one thread for each of `items`.
  static Grid covering(int64_t items) {
    constexpr int threads = 256;
    return {(items + threads - 1) / threads, threads};
  }
};

class Device final : public runtime::Device {
public:
  /// The driver keeps memory for each node of a graph, outside the budget. Tables with more come of
  /// the tightest budgets, and are launched call by call.
  static constexpr size_t maxNodesInGraph = size_t{1} << 15;
  static constexpr const char *onCudnn = "cuDNN";

  explicit Device(const runtime::DeviceOptions &options);
  Device(const Device &) = delete;
  Device &operator=(const Device &) = delete;
  ~Device() override;

  /// Binds to the calling thread's current GPU. Must succeed before any other call.
  runtime::Status open();

  runtime::Status allocate(size_t bytes, void **outBlock) override;
  bool reaches(const void *storage) override;
  runtime::Status copyFromHost(void *destination, const void *source, size_t bytes) override;
  runtime::Status copyToHost(void *destination, const void *source, size_t bytes) override;
  runtime::Status fill(void *destination, uint8_t byte, size_t bytes) override;
  runtime::Status setStream(void *stream) override;
  runtime::Status prepare(std::span<const runtime::Call> calls, size_t checkedCalls) override;
  runtime::Status run(std::span<const runtime::Call> calls) override;
  void forgetCounts() override { counts = {}; }
  runtime::Status finish(std::optional<runtime::IndexFault> &outFault) override;

  runtime::Status allocateOnHost(size_t bytes, void **outBlock) override;
  runtime::Status openLink(std::span<runtime::Transfer> slots) override;
  runtime::Status startTransfer(runtime::Transfer &slot,
                                const runtime::Transfer::Route &route) override;
  runtime::Status awaitTransfer(runtime::Transfer &slot) override;
  runtime::Status settleTransfers() override;
  bool isRehearsing() const override { return asking; }

  // The rest is for kernels. They are being captured, so they may not wait or allocate.

  /// The only way that kernels start. Unlike `<<<...>>>`, a host compiler can parse it.
  template <typename... Parameters>
  void launch(void (*kernel)(Parameters...), Grid grid,
              std::type_identity_t<Parameters>... arguments) {
    if (!admits(grid))
      return;
    void *addresses[] = {static_cast<void *>(&arguments)...};
    check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(grid.blocks)),
                           dim3(static_cast<unsigned>(grid.threads)), addresses, 0, stream()),
          "cudaLaunchKernel");
  }

  /// A size that the step has computed. The first waits for the GPU, and the second only if it has
  /// not seen the address in this run. Calls that use them are never captured.
  int64_t fetchCount(const void *address);
  int64_t countAt(const void *address);

  /// Whether the running call has sizes that libraries were not asked about.
  bool mayHaveNewSizes() const { return callVaries && !asking; }

  /// `run` returns the first failure, and starts nothing after it.
  void fail(const runtime::Status &status);
  void check(cudaError_t error, const char *function);
  bool failed() const { return !failure.ok(); }
  /// Whether a routine is to start work. It is not after a failure, nor while it is only being
  /// asked what it needs of cuDNN.
  bool starts() const { return !failed() && !asking; }
  /// For a routine with several ways to run: tells a profile which it took.
  void note(const char *way) { wayTaken = way; }

  cudaStream_t stream() const { return capturing ? captureStream : callerStream; }
  bool allowsTf32() const { return tf32; }
  cublasContext *blas() const { return blasHandle; }
  FaultRecord *faultRecord() const { return record; }
  int64_t currentCall() const { return static_cast<int64_t>(callNumber); }

  /// Null unless the program was built with it.
  std::unique_ptr<Cudnn> cudnn;

private:
  /// What `prepare` has made of a table of calls.
  struct Table {
    size_t checkedCalls = 0;
    bool isTooLong = false;
    cudaGraphExec_t graph = nullptr;
  };

  template <typename Work>
  runtime::Status onOwnGpu(Work work);
  runtime::Status askLibraries(std::span<const runtime::Call> calls);
  runtime::Status capture(std::span<const runtime::Call> calls, Table &table);
  runtime::Status queue(std::span<const runtime::Call> calls, size_t checkedCalls);
  runtime::Status time(const runtime::Call &call);
  runtime::Status queueReport();
  runtime::Status clearFault();
  bool admits(Grid grid);

  cudaStream_t callerStream;
  bool tf32;
  int ordinal = -1;
  void *block = nullptr;
  cublasContext *blasHandle = nullptr;
  cudaEvent_t handedOver = nullptr; ///< Orders one stream of the caller's after another.

  std::unique_ptr<Link> link;

  cudaStream_t captureStream = nullptr;
  bool capturing = false;
  bool asking = false;
  std::map<const runtime::Call *, Table> tables;

  FaultRecord *record = nullptr;
  FaultRecord *report = nullptr; ///< The record's copy in pinned memory, once `reported`.
  cudaEvent_t reported = nullptr;
  bool reportIsDue = false;

  cudaEvent_t callStarted = nullptr; ///< Made for the first profile.
  cudaEvent_t callEnded = nullptr;

  size_t callNumber = 0;
  bool callVaries = false;
  struct Count {
    const void *address = nullptr;
    int64_t value = 0;
  };
  std::array<Count, 16> counts = {}; ///< The latest first.

  const char *wayTaken = nullptr;
  runtime::Status failure;
};

inline Device &deviceOf(runtime::Device &device) { return static_cast<Device &>(device); }

extern const runtime::Backend backend;
runtime::Status createDevice(const runtime::DeviceOptions &options,
                             std::unique_ptr<runtime::Device> &outDevice);

} // namespace berth::cuda
