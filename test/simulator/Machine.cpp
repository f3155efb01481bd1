// The CUDA runtime's calls: errors, devices and memory.

#include "test/simulator/Machine.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <map>
#include <set>

namespace berth::simulator {
namespace {

constexpr size_t allocationAlignment = 256;
/// Larger memory is poisoned only at its start, and zeroed lazily, so that tests can afford it.
constexpr size_t hugeBytes = size_t{4} << 30;
constexpr size_t guardBytes = size_t{1} << 20;

size_t roundUp(size_t bytes, size_t multiple) {
  return (bytes + multiple - 1) / multiple * multiple;
}

/// Ends as near to its guard pages as alignment allows, so that overruns fault.
struct Allocation {
  char *pages;
  size_t pageBytes;
  size_t bytes;
  int gpu;
};

struct State {
  std::map<const char *, Allocation, std::greater<>> allocations;
  std::set<const void *> pinned;
  int gpu = 0;
  Outcome last;
  Outcome sticky;
};

/// Never destroyed, since a model in static storage may outlive it.
State &state() {
  static auto *instance = new State;
  return *instance;
}

void fill(char *first, int value, size_t bytes) {
  if (value != 0 || bytes <= hugeBytes) {
    std::memset(first, value, bytes);
    return;
  }
  size_t page = sysconf(_SC_PAGESIZE);
  size_t head = -reinterpret_cast<uintptr_t>(first) % page;
  size_t tail = (bytes - head) % page;
  std::memset(first, 0, head);
  madvise(first + head, bytes - head - tail, MADV_DONTNEED);
  std::memset(first + bytes - tail, 0, tail);
}

void unmap(const Allocation &allocation) {
  munmap(allocation.pages - guardBytes, allocation.pageBytes + 2 * guardBytes);
}

} // namespace

cudaError_t reject(cudaError_t error, std::string reason) {
  state().last = {error, std::move(reason)};
  return error;
}

cudaError_t standingError() {
  if (machine().driverVersion / 1000 < CUDART_VERSION / 1000)
    return reject(cudaErrorInsufficientDriver, "the driver is missing or too old");
  if (machine().gpus == 0)
    return reject(cudaErrorNoDevice, "there is no GPU");
  if (state().sticky.error != cudaSuccess)
    return reject(state().sticky.error, state().sticky.reason);
  return cudaSuccess;
}

size_t freeBytes() {
  size_t bytes = machine().memoryBytes;
  for (const auto &[address, allocation] : state().allocations)
    bytes -= allocation.bytes;
  return bytes;
}

void breakDown(Outcome outcome) { state().sticky = std::move(outcome); }

void openMemory(bool open) {
  for (const auto &[address, allocation] : state().allocations)
    mprotect(allocation.pages, allocation.pageBytes, open ? PROT_READ | PROT_WRITE : PROT_NONE);
}

Machine &machine() {
  static Machine instance;
  return instance;
}

void reset() {
  for (const auto &[address, allocation] : state().allocations)
    unmap(allocation);
  state() = {};
  resetStreams();
  machine() = {};
}

bool isDeviceRange(const void *first, size_t bytes) {
  const auto *address = static_cast<const char *>(first);
  auto found = state().allocations.lower_bound(address);
  return found != state().allocations.end() && found->second.gpu == state().gpu &&
         static_cast<size_t>(address - found->first) + bytes <= found->second.bytes;
}

bool isWorkspace(const void *first, size_t bytes) {
  return reinterpret_cast<uintptr_t>(first) % allocationAlignment == 0 &&
         isDeviceRange(first, bytes);
}

} // namespace berth::simulator

using namespace berth::simulator;

const char *cudaGetErrorName(cudaError_t error) {
  switch (error) {
#define BERTH_NAME(name)                                                                           \
  case name:                                                                                       \
    return #name
    BERTH_NAME(cudaSuccess);
    BERTH_NAME(cudaErrorInvalidValue);
    BERTH_NAME(cudaErrorMemoryAllocation);
    BERTH_NAME(cudaErrorInvalidConfiguration);
    BERTH_NAME(cudaErrorStubLibrary);
    BERTH_NAME(cudaErrorInsufficientDriver);
    BERTH_NAME(cudaErrorNoDevice);
    BERTH_NAME(cudaErrorInvalidDevice);
    BERTH_NAME(cudaErrorNoKernelImageForDevice);
    BERTH_NAME(cudaErrorUnsupportedPtxVersion);
    BERTH_NAME(cudaErrorIllegalState);
    BERTH_NAME(cudaErrorIllegalAddress);
    BERTH_NAME(cudaErrorMisalignedAddress);
    BERTH_NAME(cudaErrorLaunchFailure);
    BERTH_NAME(cudaErrorStreamCaptureUnsupported);
    BERTH_NAME(cudaErrorStreamCaptureInvalidated);
    BERTH_NAME(cudaErrorStreamCaptureImplicit);
    BERTH_NAME(cudaErrorCapturedEvent);
    BERTH_NAME(cudaErrorGraphExecUpdateFailure);
#undef BERTH_NAME
  }
  return "unrecognized error code";
}

const char *cudaGetErrorString(cudaError_t error) {
  return error == cudaSuccess ? "no error" : state().last.reason.c_str();
}

cudaError_t cudaGetLastError() { return std::exchange(state().last.error, cudaSuccess); }

cudaError_t cudaDriverGetVersion(int *version) {
  *version = machine().driverVersion;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
  *count = machine().gpus;
  return standingError();
}

cudaError_t cudaGetDevice(int *device) {
  *device = state().gpu;
  return standingError();
}

cudaError_t cudaSetDevice(int device) {
  if (device < 0 || device >= machine().gpus)
    return reject(cudaErrorInvalidDevice, "there is no such GPU");
  state().gpu = device;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int /*device*/) {
  *value = attribute == cudaDevAttrComputeCapabilityMajor ? 9 : 0;
  return standingError();
}

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
  *free = freeBytes();
  *total = machine().memoryBytes;
  return standingError();
}

cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  if (cudaError_t error = refuseDuringCapture("memory is allocated during a capture"))
    return error;
  *pointer = nullptr;
  if (bytes == 0)
    return cudaSuccess;
  size_t pageBytes = roundUp(bytes, sysconf(_SC_PAGESIZE));
  void *mapping = bytes > freeBytes() ? MAP_FAILED
                                      : mmap(nullptr, pageBytes + 2 * guardBytes, PROT_NONE,
                                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED)
    return reject(cudaErrorMemoryAllocation, "out of memory");
  char *pages = static_cast<char *>(mapping) + guardBytes;
  mprotect(pages, pageBytes, PROT_READ | PROT_WRITE);
  std::memset(pages, poison, pageBytes > hugeBytes ? hugeBytes / 256 : pageBytes);
  mprotect(pages, pageBytes, PROT_NONE);
  char *address = pages + pageBytes - roundUp(bytes, allocationAlignment);
  state().allocations[address] = {pages, pageBytes, bytes, state().gpu};
  ++machine().allocations;
  *pointer = address;
  return cudaSuccess;
}

cudaError_t cudaFree(void *pointer) {
  if (!pointer)
    return cudaSuccess;
  auto found = state().allocations.find(static_cast<char *>(pointer));
  if (found == state().allocations.end())
    return reject(cudaErrorInvalidValue, "the pointer is not from cudaMalloc");
  if (refuseDuringCapture("memory is freed during a capture") == cudaErrorStreamCaptureUnsupported)
    return cudaErrorStreamCaptureUnsupported;
  waitForAllStreams();
  unmap(found->second);
  state().allocations.erase(found);
  return standingError();
}

cudaError_t cudaMallocHost(void **pointer, size_t bytes) {
  if (cudaError_t error = refuseDuringCapture("memory is allocated during a capture"))
    return error;
  *pointer = std::memset(std::malloc(bytes), poison, bytes);
  state().pinned.insert(*pointer);
  ++machine().allocations;
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void *pointer) {
  if (pointer && state().pinned.erase(pointer) == 0)
    return reject(cudaErrorInvalidValue, "the pointer is not from cudaMallocHost");
  waitForAllStreams();
  std::free(pointer);
  return standingError();
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes *attributes, const void *pointer) {
  attributes->type =
      state().pinned.contains(pointer) ? cudaMemoryTypeHost : cudaMemoryTypeUnregistered;
  if (isDeviceRange(pointer, 1))
    attributes->type = cudaMemoryTypeDevice;
  return standingError();
}

/// Treats all host memory as pinned, the harsher case: it is touched only when the stream runs.
cudaError_t cudaMemcpyAsync(void *destination, const void *source, size_t bytes,
                            cudaMemcpyKind kind, cudaStream_t stream) {
  if (bytes == 0)
    return standingError();
  bool from = isDeviceRange(source, 1);
  bool to = isDeviceRange(destination, 1);
  bool upload = kind == cudaMemcpyHostToDevice;
  if ((kind != cudaMemcpyDefault && (to != upload || from == upload)) ||
      (from && !isDeviceRange(source, bytes)) || (to && !isDeviceRange(destination, bytes)))
    return reject(cudaErrorInvalidValue, "a copy's pointers do not match its direction or size");
  // A graph would go on using the address, long after the caller's variable has gone.
  if (isCaptured(stream) && !(from && to) && !state().pinned.contains(from ? destination : source))
    return refuseDuringCapture("a captured copy uses host memory that is not pinned");
  Bookkeeping own;
  return enqueue(stream, [=] {
    std::memcpy(destination, source, bytes);
    return Outcome();
  });
}

cudaError_t cudaMemsetAsync(void *destination, int value, size_t bytes, cudaStream_t stream) {
  if (bytes == 0)
    return standingError();
  if (!isDeviceRange(destination, bytes))
    return reject(cudaErrorInvalidValue, "a fill reaches outside device memory");
  Bookkeeping own;
  return enqueue(stream, [=] {
    fill(static_cast<char *>(destination), value, bytes);
    return Outcome();
  });
}

// For tests that link a built library, and so see only what it exports.
extern "C" {

[[gnu::visibility("default")]] int simulatorIsBookkeeping() { return Bookkeeping::depth; }

/// A driver allocates for a capture too.
[[gnu::visibility("default")]] long simulatorAllocations() {
  return machine().allocations + machine().captures;
}

} // extern "C"
