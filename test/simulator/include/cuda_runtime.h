// Stands in for NVIDIA's header of this name: the part of CUDA that Berth uses, as host C++.
// Names, signatures and numbers are those of CUDA 13.

#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <functional>
#include <source_location>
#include <type_traits>
#include <utility>
#include <vector>

// NOLINTBEGIN: NVIDIA chose these names.

#define CUDART_VERSION 13000

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one after another, so they can share one copy. In a section of its own, the simulator
// sees how much a kernel uses. GCC cannot put a template's there, nor AddressSanitizer watch it.
#ifdef __clang__
#if !__has_feature(address_sanitizer)
#define __shared__ static __attribute__((section("berth_shared")))
#endif
#endif
#ifndef __shared__
#define __shared__ static
#endif

enum cudaError_t {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorStubLibrary = 34,
  cudaErrorInsufficientDriver = 35,
  cudaErrorNoDevice = 100,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorUnsupportedPtxVersion = 222,
  cudaErrorIllegalState = 401,
  cudaErrorIllegalAddress = 700,
  cudaErrorMisalignedAddress = 716,
  cudaErrorLaunchFailure = 719,
  cudaErrorStreamCaptureUnsupported = 900,
  cudaErrorStreamCaptureInvalidated = 901,
  cudaErrorStreamCaptureImplicit = 906,
  cudaErrorCapturedEvent = 907,
  cudaErrorGraphExecUpdateFailure = 910,
};

enum cudaMemcpyKind {
  cudaMemcpyHostToDevice = 1,
  cudaMemcpyDeviceToHost = 2,
  cudaMemcpyDefault = 4
};
enum cudaMemoryType {
  cudaMemoryTypeUnregistered = 0,
  cudaMemoryTypeHost = 1,
  cudaMemoryTypeDevice = 2
};
enum cudaDeviceAttr {
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76
};
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed = 2 };
enum cudaDataType { CUDA_R_32F = 0, CUDA_R_64F = 1, CUDA_R_16F = 2, CUDA_R_16BF = 14 };

constexpr unsigned cudaStreamNonBlocking = 1;
constexpr unsigned cudaEventDefault = 0;
constexpr unsigned cudaEventDisableTiming = 2;
constexpr unsigned cudaEventRecordDefault = 0;
constexpr unsigned cudaEventRecordExternal = 1;

using cudaStream_t = struct CUstream_st *;
using cudaEvent_t = struct CUevent_st *;
using cudaGraph_t = struct CUgraph_st *;
using cudaGraphExec_t = struct CUgraphExec_st *;

struct cudaGraphExecUpdateResultInfo {};
struct cudaPointerAttributes {
  cudaMemoryType type;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

// C++ linkage keeps these apart from the real library, should a process hold both.
const char *cudaGetErrorName(cudaError_t error);
/// Unlike CUDA's, says what the simulator objected to.
const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetLastError();
cudaError_t cudaDriverGetVersion(int *version);
cudaError_t cudaGetDeviceCount(int *count);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device);
cudaError_t cudaMemGetInfo(size_t *free, size_t *total);
cudaError_t cudaMalloc(void **pointer, size_t bytes);
cudaError_t cudaFree(void *pointer);
cudaError_t cudaMallocHost(void **pointer, size_t bytes);
cudaError_t cudaFreeHost(void *pointer);
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer);
cudaError_t cudaMemcpyAsync(void *destination, const void *source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream = nullptr);
cudaError_t cudaMemsetAsync(void *destination, int value, size_t bytes,
                            cudaStream_t stream = nullptr);
cudaError_t cudaStreamCreate(cudaStream_t *stream);
cudaError_t cudaStreamDestroy(cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags);
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags);
cudaError_t cudaLaunchHostFunc(cudaStream_t stream, void (*function)(void *), void *context);
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags);
cudaError_t cudaEventDestroy(cudaEvent_t event);
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned flags);
cudaError_t cudaEventSynchronize(cudaEvent_t event);
cudaError_t cudaEventElapsedTime(float *milliseconds, cudaEvent_t start, cudaEvent_t end);
cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode mode);
cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph);
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, std::nullptr_t nodes, size_t *count);
cudaError_t cudaGraphDestroy(cudaGraph_t graph);
cudaError_t cudaGraphInstantiate(cudaGraphExec_t *executable, cudaGraph_t graph,
                                 unsigned long long flags);
cudaError_t cudaGraphExecUpdate(cudaGraphExec_t executable, cudaGraph_t graph,
                                cudaGraphExecUpdateResultInfo *details);
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable);
cudaError_t cudaGraphUpload(cudaGraphExec_t executable, cudaStream_t stream);
cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream);

template <typename T>
cudaError_t cudaMallocHost(T **pointer, size_t bytes) {
  return cudaMallocHost(reinterpret_cast<void **>(pointer), bytes);
}

template <typename T>
cudaError_t cudaMalloc(T **pointer, size_t bytes) {
  return cudaMalloc(reinterpret_cast<void **>(pointer), bytes);
}

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

// NOLINTEND

namespace berth::simulator {

using Site = std::source_location;

/// While one lives, the host memory that is allocated is the simulator's own.
struct Bookkeeping {
  Bookkeeping() { ++depth; }
  Bookkeeping(const Bookkeeping &) = delete;
  Bookkeeping &operator=(const Bookkeeping &) = delete;
  ~Bookkeeping() { --depth; }

  static inline int depth = 0;
};

struct PointerArgument {
  const void *address;
  size_t alignment;
};

struct Launch {
  dim3 grid;
  dim3 block;
  size_t sharedBytes = 0;
  size_t parameterBytes = 0;
  std::vector<PointerArgument> pointers;
  std::function<void()> thread;
};

cudaError_t launch(Launch kernel, cudaStream_t stream);

/// Makes `call(kernel, copies of the arguments)` a function. A tuple and a std::function for each
/// kernel would be more than half of the time that a model takes to compile.
std::function<void()> bindCopies(void (*kernel)(), void *const *arguments,
                                 std::initializer_list<size_t> sizes,
                                 void (*call)(void (*)(), const void *const *));

/// Finds pointers, and those of views.
template <typename T>
void collectPointers(const T &argument, std::vector<PointerArgument> &pointers) {
  if constexpr (std::is_pointer_v<T>)
    pointers.push_back({static_cast<const void *>(argument), alignof(std::remove_pointer_t<T>)});
  else if constexpr (requires { argument.data; })
    collectPointers(argument.data, pointers);
  else if constexpr (requires { argument.starts; })
    collectPointers(argument.starts, pointers);
}

/// Waits for the lanes in `mask`, and returns the `bits` that lane `source` brought.
uint64_t exchange(unsigned mask, uint64_t bits, unsigned source, const Site &site);
void barrier(const Site &site);
unsigned laneInWarp();

template <typename T>
T shuffle(unsigned mask, T value, unsigned source, const Site &site) {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= sizeof(uint64_t));
  uint64_t bits = 0;
  std::memcpy(&bits, &value, sizeof value);
  bits = exchange(mask, bits, source, site);
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

} // namespace berth::simulator

// NOLINTBEGIN: NVIDIA chose these names.

template <typename... Parameters>
cudaError_t cudaLaunchKernel(void (*kernel)(Parameters...), dim3 grid, dim3 block, void **arguments,
                             size_t sharedBytes = 0, cudaStream_t stream = nullptr) {
  static_assert((std::is_trivially_copyable_v<Parameters> && ...));
  berth::simulator::Bookkeeping own;
  berth::simulator::Launch launch{grid, block, sharedBytes, (sizeof(Parameters) + ... + 0), {}, {}};
  [&]<size_t... I>(std::index_sequence<I...>) {
    (berth::simulator::collectPointers(*static_cast<Parameters *>(arguments[I]), launch.pointers),
     ...);
    launch.thread = berth::simulator::bindCopies(
        reinterpret_cast<void (*)()>(kernel), arguments, {sizeof(Parameters)...},
        [](void (*erased)(), [[maybe_unused]] const void *const *copies) {
          reinterpret_cast<void (*)(Parameters...)>(erased)(
              *static_cast<const Parameters *>(copies[I])...);
        });
  }(std::index_sequence_for<Parameters...>());
  return berth::simulator::launch(std::move(launch), stream);
}

#define BERTH_CALL_SITE berth::simulator::Site site = berth::simulator::Site::current()

inline void __syncthreads(BERTH_CALL_SITE) { berth::simulator::barrier(site); }

template <typename T>
T __shfl_sync(unsigned mask, T value, int source, BERTH_CALL_SITE) {
  return berth::simulator::shuffle(mask, value, static_cast<unsigned>(source) % 32, site);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int laneMask, BERTH_CALL_SITE) {
  return berth::simulator::shuffle(mask, value, berth::simulator::laneInWarp() ^ laneMask, site);
}

template <typename T>
T __shfl_up_sync(unsigned mask, T value, unsigned delta, BERTH_CALL_SITE) {
  unsigned lane = berth::simulator::laneInWarp();
  return berth::simulator::shuffle(mask, value, lane < delta ? lane : lane - delta, site);
}

#undef BERTH_CALL_SITE

/// Threads switch only at shuffles and barriers, so everything is atomic.
inline unsigned long long atomicMin(unsigned long long *address, unsigned long long value) {
  return std::exchange(*address, value < *address ? value : *address);
}

// NOLINTEND
