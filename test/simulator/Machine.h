// The simulated machine: what tests can set and observe, and what the simulator's files share.
//
// Work is queued on its stream, and runs only when the host waits for it. Device memory
// is readable only then, so the host faults if it touches any. One host thread may use the
// simulator at a time.

#pragma once

#include <cuda_runtime.h>

#include <string>

namespace berth::simulator {

struct Machine {
  int driverVersion = CUDART_VERSION; ///< 0 if there is no driver.
  int gpus = 1;
  size_t memoryBytes = size_t{16} << 30;
  size_t libraryBytes = 0;   ///< The free memory that creating a library's handle takes.
  bool hasCode = true;       ///< Whether kernels were built for this GPU, which is an sm_90.
  bool hasAlgorithms = true; ///< Whether the libraries' heuristics find any.
  bool keepsPromises = true; ///< Whether what they find then runs.
  size_t cudnnVersion = 91900;
  /// Chooses the order of blocks, warps and lanes, and moves on with each launch.
  uint64_t orderSeed = 0;

  int64_t allocations = 0;
  int64_t waits = 0;
  int64_t captures = 0;
  int64_t graphLaunches = 0;
  int64_t capturedNodes = 0;
  int64_t finishedWork = 0; ///< Kernels, products, copies and fills.
  int64_t blasCalls = 0;
  int64_t cudnnCalls = 0;
  int64_t multiplyAdds = 0; ///< In cuBLAS.
};

Machine &machine();

/// Frees all memory, drops all work and errors, and restores `machine()`.
void reset();

/// Fills fresh memory. As floats it reads as NaN, and as integers as -1.
inline constexpr int poison = 0xff;

struct Outcome {
  cudaError_t error = cudaSuccess;
  std::string reason;
};

using Work = std::function<Outcome()>;

/// Keeps the reason for cudaGetErrorString.
cudaError_t reject(cudaError_t error, std::string reason);
/// The error that every call gives on this machine, if there is one.
cudaError_t standingError();
/// As on hardware, once queued work fails, so does every later call.
void breakDown(Outcome outcome);

/// Whether the bytes lie within one allocation of the current GPU.
bool isDeviceRange(const void *first, size_t bytes);
bool isWorkspace(const void *first, size_t bytes);
size_t freeBytes();
void openMemory(bool open);

/// Adds work to a stream, or to the graph that is being captured from it.
cudaError_t enqueue(cudaStream_t stream, Work work);
bool isCaptured(cudaStream_t stream);
/// Fails, and spoils the capture, if there is one on any stream.
cudaError_t refuseDuringCapture(const char *reason);
void waitForAllStreams();
void resetStreams();

/// Runs every thread of a launch.
Outcome execute(const Launch &launch);

} // namespace berth::simulator
