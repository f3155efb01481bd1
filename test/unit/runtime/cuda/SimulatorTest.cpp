// Plants each fault that the simulator should catch, beside the correct code that it should run.

#include "runtime/abi/cuda/Pack.h"
#include "test/simulator/Machine.h"

#include <cublas_v2.h>
#include <gmock/gmock.h>

#include <set>

namespace berth::simulator {
namespace {

using testing::Each;
using testing::HasSubstr;

class SimulatorTest : public testing::Test {
protected:
  static constexpr int count = 64;

  void SetUp() override {
    reset();
    ASSERT_EQ(cudaMalloc(&data, count * sizeof(int)), cudaSuccess);
  }

  /// What the simulator objected to, or "no error".
  static std::string run(void (*kernel)(int *), dim3 grid, dim3 block, int *argument,
                         size_t sharedBytes = 0) {
    void *arguments[] = {static_cast<void *>(&argument)};
    cudaError_t error = cudaLaunchKernel(kernel, grid, block, arguments, sharedBytes);
    return cudaGetErrorString(error == cudaSuccess ? cudaStreamSynchronize(nullptr) : error);
  }

  std::vector<int> read(cudaStream_t stream = nullptr) {
    std::vector<int> host(count);
    EXPECT_EQ(
        cudaMemcpyAsync(host.data(), data, count * sizeof(int), cudaMemcpyDeviceToHost, stream),
        cudaSuccess);
    EXPECT_EQ(cudaStreamSynchronize(stream), cudaSuccess);
    return host;
  }

  int *data = nullptr;
};

__global__ void idle(int *) {}

TEST_F(SimulatorTest, EnforcesLaunchLimits) {
  EXPECT_EQ(run(idle, {2, 3}, {16, 64}, data, 48 << 10), "no error");
  EXPECT_THAT(run(idle, 1, 1025, data), HasSubstr("1024 threads"));
  EXPECT_THAT(run(idle, 1, {1, 1, 65}, data), HasSubstr("64 along z"));
  EXPECT_THAT(run(idle, 0, 32, data), HasSubstr("empty"));
  EXPECT_THAT(run(idle, {1, 65536}, 32, data), HasSubstr("too large"));
  EXPECT_THAT(run(idle, 1U << 31, 32, data), HasSubstr("too large"));
  EXPECT_THAT(run(idle, 1, 32, data, (48 << 10) + 1), HasSubstr("shared memory"));
}

TEST_F(SimulatorTest, RejectsBadPointerArguments) {
  int host = 0;
  EXPECT_THAT(run(idle, 1, 1, &host), HasSubstr("outside device memory"));
  EXPECT_THAT(run(idle, 1, 1, data + count), HasSubstr("outside device memory"));
  EXPECT_THAT(run(idle, 1, 1, reinterpret_cast<int *>(reinterpret_cast<char *>(data) + 2)),
              HasSubstr("misaligned"));
}

TEST_F(SimulatorTest, RejectsAMisalignedVectorLoad) {
  auto *kernel = +[](int *in) { in[0] = cuda::loadPack(in).parts[3]; };
  EXPECT_EQ(run(kernel, 1, 1, data + 4), "no error");
  EXPECT_THAT(run(kernel, 1, 1, data + 2), HasSubstr("misaligned access"));
}

TEST_F(SimulatorTest, RejectsAMisalignedVectorStore) {
  auto *kernel = +[](int *out) { cuda::storePack(out, {}); };
  EXPECT_EQ(run(kernel, 1, 1, data + 4), "no error");
  EXPECT_THAT(run(kernel, 1, 1, data + 2), HasSubstr("misaligned access"));
}

TEST_F(SimulatorTest, RejectsTooManyBytesOfParameters) {
  struct Large {
    char bytes[32765];
  } large = {};
  void *arguments[] = {&large};
  EXPECT_EQ(cudaLaunchKernel(+[](Large) {}, 1, 1, arguments), cudaErrorInvalidConfiguration);
}

TEST_F(SimulatorTest, AnOverrunFailsThatCallAndAllLaterOnes) {
  auto *kernel = +[](int *out) { out[threadIdx.x] = 1; };
  EXPECT_EQ(run(kernel, 1, count, data), "no error");
  EXPECT_THAT(run(kernel, 1, count + 1, data), HasSubstr("reached outside"));
  EXPECT_EQ(cudaMemsetAsync(data, 0, 4), cudaErrorIllegalAddress);
}

TEST_F(SimulatorTest, TheHostCannotTouchDeviceMemory) {
  EXPECT_DEATH(*static_cast<volatile int *>(data) = 1, "");
  read();
  EXPECT_DEATH(*static_cast<volatile int *>(data) = 1, "");
}

TEST_F(SimulatorTest, FreshMemoryIsPoisoned) { EXPECT_THAT(read(), Each(-1)); }

TEST_F(SimulatorTest, CopiesAndFillsAreChecked) {
  int host[count + 1];
  EXPECT_EQ(cudaMemcpyAsync(data, host, sizeof host, cudaMemcpyHostToDevice),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemcpyAsync(data, host, 4, cudaMemcpyDeviceToHost), cudaErrorInvalidValue);
  EXPECT_EQ(cudaMemsetAsync(data, 0, sizeof host), cudaErrorInvalidValue);
}

TEST_F(SimulatorTest, WorkRunsOnlyWhenItsOwnStreamIsAwaited) {
  cudaStream_t other = nullptr;
  ASSERT_EQ(cudaStreamCreate(&other), cudaSuccess);
  ASSERT_EQ(cudaMemsetAsync(data, 0, count * sizeof(int), other), cudaSuccess);
  EXPECT_THAT(read(), Each(-1));
  EXPECT_THAT(read(other), Each(0));
  cudaStreamDestroy(other);
}

template <bool WithBarrier>
__global__ void mirror(int *out) {
  __shared__ int values[64];
  values[threadIdx.x] = 1;
  if (WithBarrier)
    __syncthreads();
  out[threadIdx.x] = values[63 - threadIdx.x];
}

TEST_F(SimulatorTest, AMissingBarrierGivesWrongResults) {
  ASSERT_EQ(run(mirror<true>, 1, count, data), "no error");
  EXPECT_THAT(read(), Each(1));
  ASSERT_EQ(run(mirror<false>, 1, count, data), "no error");
  EXPECT_THAT(read(), testing::Contains(testing::Ne(1)));
}

template <int Count>
__global__ void fillShared(int *out) {
  __shared__ int values[Count];
  for (unsigned i = threadIdx.x; i < Count; i += blockDim.x)
    values[i] = 1;
  __syncthreads();
  out[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
}

TEST_F(SimulatorTest, RejectsMoreStaticSharedMemoryThanPtxasAllows) {
  EXPECT_EQ(run(fillShared<12 << 10>, 1, count, data), "no error");
  EXPECT_THAT(run(fillShared<(12 << 10) + 1>, 1, count, data), HasSubstr("48 KiB of static"));
}

TEST_F(SimulatorTest, RejectsABarrierThatSomeThreadsSkip) {
  auto *kernel = +[](int *) {
    if (threadIdx.x < 32)
      __syncthreads();
  };
  EXPECT_THAT(run(kernel, 1, 64, data), HasSubstr("only some threads"));
}

TEST_F(SimulatorTest, RejectsThreadsAtDifferentBarriers) {
  auto *kernel = +[](int *) {
    if (threadIdx.x < 32) // NOLINT(bugprone-branch-clone): the fault under test.
      __syncthreads();
    else
      __syncthreads();
  };
  EXPECT_THAT(run(kernel, 1, 64, data), HasSubstr("SimulatorTest.cpp"));
}

TEST_F(SimulatorTest, ShufflesFollowCuda) {
  auto *kernel = +[](int *out) {
    int lane = static_cast<int>(threadIdx.x);
    int partner = __shfl_xor_sync(~0U, lane, 5);
    int earlier = __shfl_up_sync(~0U, lane, 3);
    out[lane] = partner * 10000 + earlier * 100 + __shfl_sync(~0U, lane, 31);
  };
  ASSERT_EQ(run(kernel, 1, 32, data), "no error");
  EXPECT_EQ(read()[2], 70231);
  EXPECT_EQ(read()[9], 120631);
}

TEST_F(SimulatorTest, RejectsADivergentShuffle) {
  auto *kernel = +[](int *) {
    if (threadIdx.x != 7)
      __shfl_xor_sync(~0U, 1, 1);
  };
  EXPECT_THAT(run(kernel, 1, 32, data), HasSubstr("not those of its mask"));
}

TEST_F(SimulatorTest, RejectsAShuffleFromOutsideItsMask) {
  EXPECT_EQ(run(+[](int *) { __shfl_xor_sync(0xffff, 1, 8); }, 1, 16, data), "no error");
  EXPECT_THAT(run(
                  +[](int *) { __shfl_xor_sync(0xffff, 1, 16); }, 1, 16, data),
              HasSubstr("outside its mask"));
}

TEST_F(SimulatorTest, BlocksWarpsAndLanesRunInVaryingOrder) {
  auto *lastWriterWins = +[](int *out) {
    out[0] = static_cast<int>(blockIdx.x);
    out[1] = static_cast<int>(threadIdx.x / 32);
    out[2] = static_cast<int>(threadIdx.x % 32);
  };
  std::set<int> winners[3];
  for (int attempt = 0; attempt < 16; ++attempt) {
    ASSERT_EQ(run(lastWriterWins, 4, 128, data), "no error");
    for (int level = 0; level < 3; ++level)
      winners[level].insert(read()[level]);
  }
  EXPECT_THAT(winners, Each(testing::SizeIs(testing::Gt(2))));
}

class CaptureTest : public SimulatorTest {
protected:
  void SetUp() override {
    SimulatorTest::SetUp();
    cudaStreamCreate(&stream);
    cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
  }
  void TearDown() override {
    cudaGraphExecDestroy(executable);
    cudaEventDestroy(event);
    cudaStreamDestroy(stream);
  }

  /// Makes `executable` from what `body` queues, and returns how the capture ended.
  cudaError_t capture(const std::function<void()> &body) {
    EXPECT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), cudaSuccess);
    body();
    cudaGraph_t graph = nullptr;
    cudaError_t error = cudaStreamEndCapture(stream, &graph);
    if (graph) {
      cudaGraphExecDestroy(executable);
      cudaGraphInstantiate(&executable, graph, 0);
      cudaGraphDestroy(graph);
    }
    return error;
  }

  cudaStream_t stream = nullptr;
  cudaEvent_t event = nullptr;
  cudaGraphExec_t executable = nullptr;
};

TEST_F(CaptureTest, RunsNothingAndFreezesArguments) {
  int value = 5;
  auto *kernel = +[](int *out, int number) { out[threadIdx.x] = number; };
  void *arguments[] = {static_cast<void *>(&data), &value};
  ASSERT_EQ(capture([&] { cudaLaunchKernel(kernel, 1, count, arguments, 0, stream); }),
            cudaSuccess);
  EXPECT_THAT(read(stream), Each(-1));
  value = 6;
  ASSERT_EQ(cudaGraphLaunch(executable, nullptr), cudaSuccess);
  EXPECT_THAT(read(), Each(5));
}

TEST_F(CaptureTest, RefusesTheDefaultStream) {
  EXPECT_EQ(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeRelaxed),
            cudaErrorStreamCaptureUnsupported);
}

TEST_F(CaptureTest, IsSpoiltByEveryIllegalCall) {
  ASSERT_EQ(capture([] {}), cudaSuccess);
  void *block = nullptr;
  cublasHandle_t handle = nullptr;
  std::function<void()> faults[] = {
      [&] { cudaMalloc(&block, 4); },
      [&] { cudaMallocHost(&block, 4); },
      [&] { cudaFree(data); },
      [&] { cublasCreate(&handle); },
      [&] { cudaStreamSynchronize(stream); },
      [&] { cudaEventSynchronize(event); },
      [&] { cudaStreamWaitEvent(stream, event, 0); },
      [&] { cudaMemsetAsync(data, 0, 4, nullptr); },
      [&] {
        cudaMemcpyAsync(data, static_cast<void *>(&block), 4, cudaMemcpyHostToDevice, stream);
      },
      [&] { cudaGraphLaunch(executable, stream); },
  };
  for (const auto &fault : faults)
    EXPECT_EQ(capture(fault), cudaErrorStreamCaptureInvalidated) << &fault - faults;
}

TEST_F(CaptureTest, TheHostCanWaitOnlyForAnExternalEvent) {
  capture([&] { cudaEventRecordWithFlags(event, stream, cudaEventRecordDefault); });
  EXPECT_EQ(cudaEventSynchronize(event), cudaErrorCapturedEvent);
  EXPECT_EQ(cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal),
            cudaErrorIllegalState);
  capture([&] {
    cudaMemsetAsync(data, 0, count * sizeof(int), stream);
    cudaEventRecordWithFlags(event, stream, cudaEventRecordExternal);
    cudaMemsetAsync(data, 1, count * sizeof(int), stream);
  });
  cudaGraphLaunch(executable, stream);
  ASSERT_EQ(cudaEventSynchronize(event), cudaSuccess);
  EXPECT_THAT(read(), Each(0));
}

TEST_F(CaptureTest, AGraphFaultsOnMemoryThatWasFreed) {
  capture([&] { cudaMemsetAsync(data, 0, 4, stream); });
  cudaFree(data);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(cudaStreamSynchronize(stream), cudaErrorIllegalAddress);
}

} // namespace
} // namespace berth::simulator
