// What a test in C can reach of a simulator that is linked into a model's library. The names are
// not CUDA's, since the process may have loaded the real runtime too.

#include "test/simulator/Machine.h"

#pragma GCC visibility push(default)

/// Waits for the copy. Returns a cudaError_t.
extern "C" int berthSimulatorCopy(void *destination, const void *source, size_t bytes,
                                  cudaStream_t stream) {
  cudaError_t error = cudaMemcpyAsync(destination, source, bytes, cudaMemcpyDefault, stream);
  return error == cudaSuccess ? cudaStreamSynchronize(stream) : error;
}

extern "C" long berthSimulatorGraphLaunches() { return berth::simulator::machine().graphLaunches; }

extern "C" long berthSimulatorCapturedNodes() { return berth::simulator::machine().capturedNodes; }
extern "C" size_t berthSimulatorFreeBytes() { return berth::simulator::freeBytes(); }
extern "C" long berthSimulatorCudnnCalls() { return berth::simulator::machine().cudnnCalls; }

#pragma GCC visibility pop
