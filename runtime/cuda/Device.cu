// The CUDA device: memory, and running a table of calls as one graph on the caller's stream.
//
// A graph is captured on a private stream, since the default stream cannot be captured and others
// may be using the caller's. It freezes every argument, so all that varies from step to step (the
// learning rate, the count of steps, the seed) is a tensor on the GPU.
//
// Calls whose sizes vary are launched one by one, so the count of graphs is fixed. So are
// transfers, which may start in one stretch of calls and end in another.
//
// After an entry's last check, the fault record is copied to the host and an event is recorded.
// That is all the host ever waits for, so it prepares the next step while this one runs.

#include "runtime/abi/cuda/Device.h"

#include "runtime/cuda/Cudnn.h"
#include "runtime/cuda/Errors.h"
#include "runtime/cuda/Link.h"

#include <cublas_v2.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <new>

namespace berth::cuda {

using runtime::Call;
using runtime::Status;

namespace {

Status statusOfBlas(cublasStatus_t error, const char *function) {
  if (error == CUBLAS_STATUS_SUCCESS)
    return {};
  return Status::error(error == CUBLAS_STATUS_ALLOC_FAILED ? BERTH_OUT_OF_MEMORY
                                                           : BERTH_DEVICE_ERROR,
                       "%s failed: %s", function, cublasGetStatusString(error));
}

__global__ void clearFaultKernel(FaultRecord *record) { *record = {}; }

/// So few bytes can travel as a kernel's argument, for which nothing waits.
struct FewBytes {
  unsigned char bytes[64];
};

__global__ void writeKernel(unsigned char *destination, FewBytes source, unsigned count) {
  if (threadIdx.x < count)
    destination[threadIdx.x] = source.bytes[threadIdx.x];
}

Status typeOf(const void *address, cudaMemoryType &outType) {
  cudaPointerAttributes place = {};
  BERTH_TRY_CUDA(cudaPointerGetAttributes, &place, address);
  outType = place.type;
  return {};
}

/// Updating is quicker than instantiating, but fails if a library has chosen other kernels.
Status instantiate(cudaGraph_t graph, cudaGraphExec_t &executable) {
  if (executable) {
    cudaGraphExecUpdateResultInfo details;
    if (statusOf(cudaGraphExecUpdate(executable, graph, &details), "cudaGraphExecUpdate").ok())
      return {};
    BERTH_TRY_CUDA(cudaGraphExecDestroy, std::exchange(executable, nullptr));
  }
  cudaGraphExec_t made = nullptr;
  BERTH_TRY_CUDA(cudaGraphInstantiate, &made, graph, 0);
  executable = made;
  return {};
}

} // namespace

/// The current GPU belongs to the calling thread, which may be using another: leave it as found.
template <typename Work>
Status Device::onOwnGpu(Work work) {
  int previous = 0;
  BERTH_TRY_CUDA(cudaGetDevice, &previous);
  if (previous == ordinal)
    return work();
  BERTH_TRY_CUDA(cudaSetDevice, ordinal);
  Status outcome = work();
  Status restored = statusOf(cudaSetDevice(previous), "cudaSetDevice");
  return outcome.ok() ? restored : outcome;
}

Status Device::open() {
  BERTH_TRY(findGpu());
  BERTH_TRY_CUDA(cudaGetDevice, &ordinal);
  BERTH_TRY_CUDA(cudaMalloc, &record, sizeof *record);
  BERTH_TRY_CUDA(cudaMallocHost, &report, sizeof *report);
  BERTH_TRY_CUDA(cudaEventCreateWithFlags, &reported, cudaEventDisableTiming);
  BERTH_TRY_CUDA(cudaEventCreateWithFlags, &handedOver, cudaEventDisableTiming);
  // Work on the default stream would spoil the capture of a stream that waits for it.
  BERTH_TRY_CUDA(cudaStreamCreateWithFlags, &captureStream, cudaStreamNonBlocking);
  // As the first kernel, this also finds out whether the GPU can run our code.
  BERTH_TRY(clearFault());
  BERTH_TRY(statusOfBlas(cublasCreate(&blasHandle), "cublasCreate"));
  // By default, cuBLAS may round the parts of a split sum to 16 bits.
  return statusOfBlas(
      cublasSetMathMode(blasHandle, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION),
      "cublasSetMathMode");
}

Device::Device(const runtime::DeviceOptions &options)
    : callerStream(static_cast<cudaStream_t>(options.stream)), tf32(options.allowsTf32),
      link(std::make_unique<Link>()) {}

Device::~Device() {
  if (!record)
    return;
  // There is nobody to report to.
  static_cast<void>(onOwnGpu([&] {
    // The caller may free its memory as soon as we return.
    cudaStreamSynchronize(callerStream);
    for (auto &[calls, table] : tables)
      if (table.graph)
        cudaGraphExecDestroy(table.graph);
    cudnn.reset();
    link.reset();
    if (blasHandle)
      cublasDestroy(blasHandle);
    if (captureStream)
      cudaStreamDestroy(captureStream);
    for (cudaEvent_t event : {reported, handedOver, callStarted, callEnded})
      if (event)
        cudaEventDestroy(event);
    cudaFreeHost(report);
    cudaFree(block);
    return statusOf(cudaFree(record), "cudaFree");
  }));
}

Status Device::allocate(size_t bytes, void **outBlock) {
  if (block)
    return Status::error(BERTH_INVALID_ARGUMENT, "a device allocates only one block");
  return onOwnGpu([&] {
    Status status = statusOf(cudaMalloc(outBlock, bytes), "cudaMalloc");
    if (status.ok())
      block = *outBlock;
    if (status.code() != BERTH_OUT_OF_MEMORY)
      return status;
    return withFreeMemory(Status::error(BERTH_OUT_OF_MEMORY, "the model needs %.1f MiB (%zu bytes)",
                                        mebibytes(bytes), bytes));
  });
}

Status Device::allocateOnHost(size_t bytes, void **outBlock) {
  return onOwnGpu([&] { return link->allocate(bytes, outBlock); });
}

Status Device::openLink(std::span<runtime::Transfer> slots) {
  return onOwnGpu([&] { return link->open(slots); });
}

Status Device::startTransfer(runtime::Transfer &slot, const runtime::Transfer::Route &route) {
  return onOwnGpu([&] { return link->start(slot, route, callerStream); });
}

Status Device::awaitTransfer(runtime::Transfer &slot) {
  return onOwnGpu([&] { return link->await(slot, callerStream); });
}

Status Device::settleTransfers() {
  return onOwnGpu([&] { return link->settle(); });
}

bool Device::reaches(const void *storage) {
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  return onOwnGpu([&] { return typeOf(storage, type); }).ok() && type != cudaMemoryTypeUnregistered;
}

Status Device::copyFromHost(void *destination, const void *source, size_t bytes) {
  return onOwnGpu([&] {
    cudaMemoryType type = cudaMemoryTypeUnregistered;
    BERTH_TRY(typeOf(source, type));
    // The GPU may yet write to memory that it knows, so the host cannot read that now.
    if (FewBytes few = {}; type == cudaMemoryTypeUnregistered && bytes <= sizeof few) {
      std::memcpy(few.bytes, source, bytes);
      failure = {};
      launch(writeKernel, {.threads = sizeof few}, static_cast<unsigned char *>(destination), few,
             static_cast<unsigned>(bytes));
      return failure;
    }
    BERTH_TRY_CUDA(cudaMemcpyAsync, destination, source, bytes, cudaMemcpyDefault, callerStream);
    // Pinned memory would be read after we return.
    if (type != cudaMemoryTypeDevice)
      BERTH_TRY_CUDA(cudaStreamSynchronize, callerStream);
    return Status();
  });
}

Status Device::copyToHost(void *destination, const void *source, size_t bytes) {
  return onOwnGpu([&] {
    cudaMemoryType type = cudaMemoryTypeUnregistered;
    BERTH_TRY(typeOf(destination, type));
    BERTH_TRY_CUDA(cudaMemcpyAsync, destination, source, bytes, cudaMemcpyDefault, callerStream);
    if (type != cudaMemoryTypeDevice)
      BERTH_TRY_CUDA(cudaStreamSynchronize, callerStream);
    return Status();
  });
}

Status Device::fill(void *destination, uint8_t byte, size_t bytes) {
  if (asking)
    return {};
  return onOwnGpu([&] {
    return statusOf(cudaMemsetAsync(destination, byte, bytes, stream()), "cudaMemsetAsync");
  });
}

Status Device::setStream(void *stream) {
  auto *next = static_cast<cudaStream_t>(stream);
  if (next == callerStream)
    return {};
  return onOwnGpu([&] {
    BERTH_TRY_CUDA(cudaEventRecordWithFlags, handedOver, callerStream, cudaEventRecordDefault);
    BERTH_TRY_CUDA(cudaStreamWaitEvent, next, handedOver, 0);
    callerStream = next;
    return Status();
  });
}

Status Device::prepare(std::span<const Call> calls, size_t checkedCalls) {
  auto [place, isNew] = tables.try_emplace(calls.data());
  Table &table = place->second;
  table.checkedCalls = checkedCalls;
  if (isNew && cudnn)
    BERTH_TRY(onOwnGpu([&] { return askLibraries(calls); }));
  bool varies = std::ranges::any_of(calls, &Call::varies);
  if (calls.empty() || varies || calls.size() > maxNodesInGraph || table.isTooLong)
    return {};
  return onOwnGpu([&] { return withFreeMemory(capture(calls, table)); });
}

/// cuDNN compiles and loads kernels as it plans, which is no work for the middle of a capture.
Status Device::askLibraries(std::span<const Call> calls) {
  asking = true;
  Status status = queue(calls, 0);
  asking = false;
  return status;
}

Status Device::capture(std::span<const Call> calls, Table &table) {
  // The other modes would forbid what libraries do to set themselves up on first use.
  BERTH_TRY_CUDA(cudaStreamBeginCapture, captureStream, cudaStreamCaptureModeRelaxed);
  capturing = true;
  Status queued = queue(calls, table.checkedCalls);
  capturing = false;
  cudaGraph_t graph = nullptr;
  Status ended = statusOf(cudaStreamEndCapture(captureStream, &graph), "cudaStreamEndCapture");
  std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)> owner(graph, cudaGraphDestroy);
  BERTH_TRY(queued);
  BERTH_TRY(ended);
  size_t nodes = 0;
  BERTH_TRY_CUDA(cudaGraphGetNodes, graph, nullptr, &nodes);
  table.isTooLong = nodes > maxNodesInGraph && !table.graph;
  if (table.isTooLong)
    return {};
  BERTH_TRY(instantiate(graph, table.graph));
  // Now, rather than at the first launch, is when to run out of memory.
  return statusOf(cudaGraphUpload(table.graph, callerStream), "cudaGraphUpload");
}

Status Device::queue(std::span<const Call> calls, size_t checkedCalls) {
  // This resets the handle's workspace, so each routine sets its own afterwards.
  BERTH_TRY(statusOfBlas(cublasSetStream(blasHandle, stream()), "cublasSetStream"));
  failure = {};
  for (callNumber = 0; callNumber < calls.size(); ++callNumber) {
    callVaries = calls[callNumber].varies;
    if (stopwatch && !capturing && !asking)
      fail(time(calls[callNumber]));
    else
      calls[callNumber].kernel(*this, calls[callNumber].arguments);
    // Even a run that fails must report a fault, or that would stop the next.
    bool reports = callNumber + 1 == checkedCalls || (failed() && callNumber < checkedCalls);
    if (reports)
      fail(queueReport());
    if (failed())
      return Status::error(failure.code(), "launch %zu: %s", callNumber, failure.message());
  }
  return {};
}

Status Device::time(const Call &call) {
  for (cudaEvent_t *event : {&callStarted, &callEnded})
    if (!*event)
      BERTH_TRY_CUDA(cudaEventCreateWithFlags, event, cudaEventDefault);
  BERTH_TRY_CUDA(cudaEventRecordWithFlags, callStarted, stream(), cudaEventRecordDefault);
  wayTaken = nullptr;
  call.kernel(*this, call.arguments);
  BERTH_TRY_CUDA(cudaEventRecordWithFlags, callEnded, stream(), cudaEventRecordDefault);
  BERTH_TRY_CUDA(cudaEventSynchronize, callEnded);
  float milliseconds = 0;
  BERTH_TRY_CUDA(cudaEventElapsedTime, &milliseconds, callStarted, callEnded);
  stopwatch->record(call, milliseconds * 1e-3, wayTaken);
  return {};
}

Status Device::queueReport() {
  BERTH_TRY_CUDA(cudaMemcpyAsync, report, record, sizeof *record, cudaMemcpyDeviceToHost, stream());
  // Only an external event becomes a node of the graph, for which the host can wait.
  BERTH_TRY_CUDA(cudaEventRecordWithFlags, reported, stream(),
                 capturing ? cudaEventRecordExternal : cudaEventRecordDefault);
  reportIsDue |= !capturing;
  return {};
}

Status Device::run(std::span<const Call> calls) {
  auto known = tables.find(calls.data());
  Table table = known != tables.end() ? known->second : Table{.checkedCalls = calls.size()};
  return onOwnGpu([&] {
    if (!table.graph || stopwatch)
      return queue(calls, table.checkedCalls);
    BERTH_TRY_CUDA(cudaGraphLaunch, table.graph, callerStream);
    reportIsDue |= table.checkedCalls > 0;
    return Status();
  });
}

Status Device::finish(std::optional<runtime::IndexFault> &outFault) {
  outFault.reset();
  if (!std::exchange(reportIsDue, false))
    return {};
  return onOwnGpu([&] {
    BERTH_TRY_CUDA(cudaEventSynchronize, reported);
    if (!report->raised)
      return Status();
    outFault = report->fault;
    return clearFault();
  });
}

/// In its stream's order, and so after all the kernels that the fault has to stop.
Status Device::clearFault() {
  failure = {};
  launch(clearFaultKernel, Grid{}, record);
  return failure;
}

int64_t Device::fetchCount(const void *address) {
  int64_t value = INT64_MAX;
  if (!starts())
    return value;
  check(cudaMemcpyAsync(&value, address, sizeof value, cudaMemcpyDeviceToHost, stream()),
        "cudaMemcpyAsync");
  check(cudaStreamSynchronize(stream()), "cudaStreamSynchronize");
  auto stale = std::ranges::find(counts.begin(), counts.end() - 1, address, &Count::address);
  std::rotate(counts.begin(), stale, stale + 1);
  counts.front() = {address, value};
  return value;
}

int64_t Device::countAt(const void *address) {
  auto known = std::ranges::find(counts, address, &Count::address);
  return known != counts.end() && !asking ? known->value : fetchCount(address);
}

void Device::fail(const Status &status) {
  if (!failed())
    failure = status;
}

void Device::check(cudaError_t error, const char *function) {
  if (error != cudaSuccess)
    fail(statusOf(error, function));
}

bool Device::admits(Grid grid) {
  if (grid.blocks > INT_MAX)
    fail(Status::error(BERTH_DEVICE_ERROR, "a kernel needs %lld blocks, but CUDA allows %d",
                       static_cast<long long>(grid.blocks), INT_MAX));
  return grid.blocks > 0 && starts();
}

Status createDevice(const runtime::DeviceOptions &options,
                    std::unique_ptr<runtime::Device> &outDevice) {
  std::unique_ptr<Device> device(new (std::nothrow) Device(options));
  if (!device)
    return Status::error(BERTH_OUT_OF_MEMORY, "out of host memory");
  BERTH_TRY(withFreeMemory(device->open()));
  outDevice = std::move(device);
  return {};
}

const runtime::Backend backend = {createDevice};

} // namespace berth::cuda
