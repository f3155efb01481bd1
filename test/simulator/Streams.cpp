// The CUDA runtime's calls for streams, events, graphs and launches.

#include "test/simulator/Machine.h"

#include <algorithm>
#include <chrono>
#include <csetjmp>
#include <csignal>
#include <deque>
#include <memory>
#include <optional>
#include <set>

using namespace berth::simulator;

namespace {

/// CUDA has no such limit. Berth's manual promises it.
constexpr size_t maxNodes = size_t{1} << 15;

/// Some work, or the recording of an event.
struct Node {
  Work work;
  cudaEvent_t event = nullptr;
};

struct Queue {
  std::deque<Work> pending;
  size_t finished = 0;
};

/// The work that a stream had been given at some time.
struct Mark {
  std::shared_ptr<Queue> queue;
  size_t count = 0;
};

} // namespace

// NOLINTBEGIN(readability-identifier-naming): NVIDIA's names.

struct CUgraph_st {
  std::vector<Node> nodes;
};

struct CUgraphExec_st {
  std::vector<Node> nodes;
};

struct CUevent_st {
  Mark mark;
  bool captured = false; ///< Recorded as an edge within a graph, where the host cannot see it.
  /// When its stream reached it. Null unless the event keeps time.
  std::shared_ptr<std::optional<std::chrono::steady_clock::time_point>> time;
};

struct CUstream_st {
  std::shared_ptr<Queue> queue = std::make_shared<Queue>();
  bool blocking = true;
  std::optional<CUgraph_st> capture;
  bool invalidated = false;

  Mark now() const { return {queue, queue->finished + queue->pending.size()}; }
};

// NOLINTEND(readability-identifier-naming)

namespace berth::simulator {
namespace {

struct Streams {
  CUstream_st standard;
  std::set<cudaStream_t> created;
};

/// Never destroyed, since a model in static storage may outlive it.
Streams &streams() {
  static auto *instance = new Streams;
  return *instance;
}

CUstream_st &named(cudaStream_t stream) { return stream ? *stream : streams().standard; }

/// Spoils every capture that `affects` picks, as CUDA does, and says whether there was one.
template <typename Test>
bool invalidateCaptures(Test affects) {
  bool any = false;
  for (cudaStream_t stream : streams().created)
    if (stream->capture && affects(stream))
      any = stream->invalidated = true;
  return any;
}

cudaError_t refuseWhileCaptured(cudaStream_t stream, const char *reason) {
  return invalidateCaptures([&](cudaStream_t other) { return other == stream; })
             ? reject(cudaErrorStreamCaptureUnsupported, reason)
             : standingError();
}

cudaError_t add(cudaStream_t handle, Node node) {
  Bookkeeping own;
  if (cudaError_t error = standingError())
    return error;
  if (!handle && invalidateCaptures([](cudaStream_t other) { return other->blocking; }))
    return reject(cudaErrorStreamCaptureImplicit,
                  "the default stream is used during the capture of a blocking stream");
  CUstream_st &stream = named(handle);
  if (stream.invalidated)
    return reject(cudaErrorStreamCaptureInvalidated, "an earlier error has spoiled the capture");
  if (stream.capture)
    stream.capture->nodes.push_back(std::move(node));
  else if (node.event)
    *node.event = {.mark = stream.now(), .time = node.event->time};
  else
    stream.queue->pending.push_back(std::move(node.work));
  return cudaSuccess;
}

Outcome runUntil(const Mark &mark) {
  for (Queue *queue = mark.queue.get(); queue && queue->finished < mark.count; ++queue->finished) {
    if (Outcome outcome = queue->pending.front()(); outcome.error != cudaSuccess)
      return outcome;
    queue->pending.pop_front();
    ++machine().finishedWork;
  }
  return {};
}

sigjmp_buf onSignal;

/// Runs work with device memory open. A stray access faults, and a misaligned one traps, since
/// kernels are built with the compiler's check for that.
cudaError_t waitFor(const Mark &mark) {
  Bookkeeping own;
  ++machine().waits;
  if (cudaError_t error = standingError())
    return error;
  constexpr int signals[] = {SIGSEGV, SIGILL, SIGTRAP};
  struct sigaction catcher = {};
  struct sigaction previous[std::size(signals)];
  catcher.sa_handler = [](int signal) { siglongjmp(onSignal, signal); };
  for (size_t i = 0; i < std::size(signals); ++i)
    sigaction(signals[i], &catcher, &previous[i]);
  openMemory(true);
  switch (sigsetjmp(onSignal, /*savemask=*/1)) {
  case 0:
    breakDown(runUntil(mark));
    break;
  case SIGSEGV:
    breakDown({cudaErrorIllegalAddress, "a kernel reached outside device memory"});
    break;
  default:
    breakDown({cudaErrorMisalignedAddress, "a kernel made a misaligned access"});
  }
  openMemory(false);
  for (size_t i = 0; i < std::size(signals); ++i)
    sigaction(signals[i], &previous[i], nullptr);
  return standingError();
}

const char *exceededLimit(const Launch &kernel) {
  const dim3 &grid = kernel.grid;
  const dim3 &block = kernel.block;
  uint64_t threads = uint64_t{block.x} * block.y * block.z;
  if (threads == 0 || threads > 1024 || block.z > 64)
    return "a block must have 1 to 1024 threads, at most 64 along z";
  if (grid.x == 0 || grid.y == 0 || grid.z == 0)
    return "the grid is empty";
  if (grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535)
    return "the grid is too large";
  if (kernel.sharedBytes > 48 << 10)
    return "a block has at most 48 KiB of shared memory";
  if (kernel.parameterBytes > 32764)
    return "a kernel has at most 32764 bytes of parameters";
  return nullptr;
}

} // namespace

void resetStreams() { streams() = {}; }

cudaError_t enqueue(cudaStream_t stream, Work work) { return add(stream, {std::move(work)}); }

bool isCaptured(cudaStream_t stream) { return named(stream).capture.has_value(); }

cudaError_t refuseDuringCapture(const char *reason) {
  return invalidateCaptures([](cudaStream_t) { return true; })
             ? reject(cudaErrorStreamCaptureUnsupported, reason)
             : standingError();
}

void waitForAllStreams() {
  waitFor(streams().standard.now());
  for (cudaStream_t stream : streams().created)
    waitFor(stream->now());
}

std::function<void()> bindCopies(void (*kernel)(), void *const *arguments,
                                 std::initializer_list<size_t> sizes,
                                 void (*call)(void (*)(), const void *const *)) {
  std::vector<std::shared_ptr<std::max_align_t[]>> owners;
  std::vector<const void *> copies;
  for (size_t bytes : sizes) {
    owners.emplace_back(new std::max_align_t[(bytes / sizeof(std::max_align_t)) + 1]);
    copies.push_back(std::memcpy(owners.back().get(), *arguments++, bytes));
  }
  return [kernel, call, owners, copies] { call(kernel, copies.data()); };
}

cudaError_t launch(Launch kernel, cudaStream_t stream) {
  if (!machine().hasCode)
    return reject(cudaErrorNoKernelImageForDevice, "the code is for another architecture");
  if (const char *limit = exceededLimit(kernel))
    return reject(cudaErrorInvalidConfiguration, limit);
  for (auto [address, alignment] : kernel.pointers) {
    if (address && !isDeviceRange(address, 1))
      return reject(cudaErrorIllegalAddress, "a kernel's argument points outside device memory");
    if (reinterpret_cast<uintptr_t>(address) % alignment != 0)
      return reject(cudaErrorMisalignedAddress, "a kernel's argument is misaligned");
  }
  return enqueue(stream, [kernel = std::move(kernel)] { return execute(kernel); });
}

} // namespace berth::simulator

/// Streams wait for one another only through events, whatever their flags.
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  *stream = new CUstream_st;
  (*stream)->blocking = flags != cudaStreamNonBlocking;
  streams().created.insert(*stream);
  return standingError();
}

cudaError_t cudaStreamCreate(cudaStream_t *stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  cudaError_t error = waitFor(stream->now());
  streams().created.erase(stream);
  delete stream;
  return error;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  if (cudaError_t error = refuseDuringCapture("the host waits during a capture"))
    return error;
  return waitFor(named(stream).now());
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  if (cudaError_t error = refuseWhileCaptured(stream, "a capture depends on work outside it"))
    return error;
  Bookkeeping own;
  return enqueue(stream, [mark = event->mark] { return runUntil(mark); });
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void *), void *context) {
  Bookkeeping own;
  return enqueue(stream, [=] {
    function(context);
    return Outcome();
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags) {
  *event = new CUevent_st;
  if (!(flags & cudaEventDisableTiming))
    (*event)->time = std::make_shared<decltype(CUevent_st::time)::element_type>();
  return standingError();
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return standingError();
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags) {
  bool external = flags == cudaEventRecordExternal;
  if (external && !isCaptured(stream))
    return reject(cudaErrorIllegalState, "an external event is recorded outside a capture");
  if (event->time && !isCaptured(stream)) {
    event->time->reset();
    enqueue(stream, [time = event->time] {
      *time = std::chrono::steady_clock::now();
      return Outcome();
    });
  }
  if (external || !isCaptured(stream))
    return add(stream, {{}, event});
  event->captured = true;
  return standingError();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  if (event->captured)
    return reject(cudaErrorCapturedEvent, "the event was captured without being external");
  if (cudaError_t error = refuseDuringCapture("the host waits during a capture"))
    return error;
  return waitFor(event->mark);
}

cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end) {
  if (!start->time || !end->time)
    return reject(cudaErrorInvalidValue, "an event was made without timing");
  auto from = *start->time;
  auto to = *end->time;
  if (!from || !to)
    return reject(cudaErrorIllegalState, "an event has not been reached");
  *milliseconds = std::chrono::duration<float, std::milli>(*to - *from).count();
  return standingError();
}

/// Every mode is as strict as the strictest.
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  if (!stream)
    return reject(cudaErrorStreamCaptureUnsupported, "the default stream cannot be captured");
  if (stream->capture)
    return reject(cudaErrorIllegalState, "the stream is being captured already");
  stream->capture.emplace();
  return standingError();
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph) {
  *graph = nullptr;
  std::optional<CUgraph_st> captured = std::exchange(named(stream).capture, std::nullopt);
  if (!captured)
    return reject(cudaErrorIllegalState, "the stream is not being captured");
  if (std::exchange(stream->invalidated, false))
    return reject(cudaErrorStreamCaptureInvalidated, "an earlier error has spoiled the capture");
  ++machine().captures;
  machine().capturedNodes += std::ssize(captured->nodes);
  *graph = new CUgraph_st(std::move(*captured));
  return standingError();
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t, size_t *count) {
  *count = graph->nodes.size();
  return standingError();
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return standingError();
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  if (graph->nodes.size() > maxNodes)
    return reject(cudaErrorMemoryAllocation, "so many nodes take too much memory outside the plan");
  ++machine().allocations;
  *executable = new CUgraphExec_st{graph->nodes};
  return standingError();
}

cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo * /*details*/) {
  if (!std::ranges::equal(executable->nodes, graph->nodes, {}, &Node::event, &Node::event))
    return reject(cudaErrorGraphExecUpdateFailure, "the graph's nodes have changed");
  executable->nodes = graph->nodes;
  return standingError();
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  delete executable;
  return standingError();
}

cudaError_t cudaGraphUpload(cudaGraphExec_t /*executable*/, cudaStream_t stream) {
  return refuseWhileCaptured(stream, "a graph is uploaded during a capture");
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  if (cudaError_t error = refuseWhileCaptured(stream, "a graph is launched during a capture"))
    return error;
  Bookkeeping own;
  ++machine().graphLaunches;
  for (const Node &node : executable->nodes)
    if (cudaError_t error = add(stream, node))
      return error;
  return cudaSuccess;
}
