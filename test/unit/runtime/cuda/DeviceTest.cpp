// The CUDA device in the simulator: creation, streams, failures, and the gate on bad indices.

#include "runtime/abi/cuda/Routines.h"
#include "test/simulator/Machine.h"

#include <gmock/gmock.h>

#include <array>

namespace berth::cuda {
namespace {

using runtime::Call;
using runtime::Status;
using simulator::machine;
using testing::AllOf;
using testing::HasSubstr;

__global__ void incrementKernel(const FaultRecord *record, int64_t *counter) {
  if (!record->raised)
    ++*counter;
}

template <int Threads>
void increment(runtime::Device &device, void *const *arguments) {
  auto &gpu = static_cast<Device &>(device);
  gpu.launch(incrementKernel, {.threads = Threads}, gpu.faultRecord(),
             static_cast<int64_t *>(arguments[0]));
}

constexpr int64_t indexCount = 1000;

void check(runtime::Device &device, void *const *arguments) {
  checkIndex(static_cast<Device &>(device), {.lower = 0, .upper = 10, .allowed = -100},
             {static_cast<const int64_t *>(arguments[0]), 1, {indexCount}, {1}}, {});
}

class DeviceTest : public testing::Test {
protected:
  void SetUp() override { simulator::reset(); }

  std::string creationError() { return createDevice({}, device).message(); }

  /// A zeroed counter, followed by indices.
  void open(cudaStream_t stream = nullptr) {
    ASSERT_TRUE(createDevice({.stream = stream}, device).ok());
    size_t bytes = (1 + indexCount) * sizeof(int64_t);
    ASSERT_TRUE(device->allocate(bytes, &counter).ok());
    ASSERT_TRUE(device->fill(counter, 0, bytes).ok());
    indices = static_cast<int64_t *>(counter) + 1;
  }

  void setIndex(int64_t position, int64_t value) {
    ASSERT_TRUE(
        device->copyFromHost(static_cast<int64_t *>(indices) + position, &value, sizeof value)
            .ok());
  }

  int64_t count() {
    int64_t value = -1;
    EXPECT_TRUE(device->copyToHost(&value, counter, sizeof value).ok());
    return value;
  }

  std::unique_ptr<runtime::Device> device;
  void *counter = nullptr;
  void *indices = nullptr;
  std::array<Call, 4> step = {Call{increment<1>, &counter}, Call{check, &indices},
                              Call{check, &indices}, Call{increment<1>, &counter}};
};

TEST_F(DeviceTest, SaysWhyThereIsNoGpu) {
  machine().driverVersion = 0;
  EXPECT_THAT(creationError(), HasSubstr("no NVIDIA driver"));
  machine().driverVersion = 12040;
  EXPECT_THAT(creationError(), AllOf(HasSubstr("supports CUDA 12.4"), HasSubstr("CUDA 13.0")));
  machine() = {.gpus = 0};
  EXPECT_THAT(creationError(), HasSubstr("finds no GPU"));
  EXPECT_EQ(device, nullptr);
}

TEST_F(DeviceTest, GivesTheNumbersWhenMemoryIsShort) {
  machine().memoryBytes = 8 << 20;
  void *other = nullptr;
  ASSERT_EQ(cudaMalloc(&other, 3 << 20), cudaSuccess);
  ASSERT_EQ(creationError(), "");
  Status status = device->allocate(6 << 20, &counter);
  EXPECT_EQ(status.code(), BERTH_OUT_OF_MEMORY);
  EXPECT_THAT(status.message(), AllOf(HasSubstr("6.0 MiB"), HasSubstr("5.0 MiB free of 8.0 MiB")));
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
}

TEST_F(DeviceTest, GivesTheNumbersWhenALibraryHasNoRoom) {
  machine() = {.memoryBytes = 8 << 20, .libraryBytes = 9 << 20};
  EXPECT_THAT(creationError(), AllOf(HasSubstr("cublasCreate"), HasSubstr("8.0 MiB free")));
}

TEST_F(DeviceTest, NamesTheArchitectureThatTheGpuNeeds) {
  machine().hasCode = false;
  EXPECT_THAT(creationError(), HasSubstr("--arch sm_90"));
}

TEST_F(DeviceTest, FreesAllThatItTook) {
  open();
  device.reset();
  size_t available = 0;
  size_t total = 0;
  cudaMemGetInfo(&available, &total);
  EXPECT_EQ(available, total);
}

TEST_F(DeviceTest, RunsOnTheCallersStreamWithoutWaitingOrAllocating) {
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  open(stream);
  simulator::Machine before = machine();
  ASSERT_TRUE(device->run(step).ok());
  EXPECT_EQ(machine().waits, before.waits);
  EXPECT_EQ(machine().allocations, before.allocations);
  EXPECT_EQ(count(), 2);
  device.reset();
  cudaStreamDestroy(stream);
}

TEST_F(DeviceTest, StaysOnItsGpuAndLeavesTheCallersAlone) {
  machine().gpus = 2;
  cudaSetDevice(1);
  open();
  cudaSetDevice(0);
  ASSERT_TRUE(device->run(step).ok());
  EXPECT_EQ(count(), 2);
  int current = -1;
  cudaGetDevice(&current);
  EXPECT_EQ(current, 0);
}

TEST_F(DeviceTest, StopsAtALaunchThatFails) {
  open();
  step[1] = {increment<2048>, &counter};
  Status status = device->run(step);
  EXPECT_EQ(status.code(), BERTH_DEVICE_ERROR);
  EXPECT_THAT(status.message(), AllOf(HasSubstr("launch 1"), HasSubstr("InvalidConfiguration")));
  EXPECT_EQ(count(), 1);
}

TEST_F(DeviceTest, ACaptureThatFailsRunsNothingAndCanBeRepeated) {
  open();
  Call good = std::exchange(step[3], {increment<2048>, &counter});
  EXPECT_THAT(device->prepare(step, 3).message(), HasSubstr("launch 3"));
  EXPECT_EQ(count(), 0);
  step[3] = good;
  ASSERT_STREQ(device->prepare(step, 3).message(), "");
  ASSERT_TRUE(device->run(step).ok());
  EXPECT_EQ(count(), 2);
}

TEST_F(DeviceTest, AGraphThatCannotBeUpdatedIsReplaced) {
  open();
  ASSERT_TRUE(device->prepare(step, 3).ok());
  step[2] = step[0];
  ASSERT_STREQ(device->prepare(step, 3).message(), "");
  EXPECT_EQ(cudaGetLastError(), cudaSuccess);
  ASSERT_TRUE(device->run(step).ok());
  EXPECT_EQ(count(), 3);
}

TEST_F(DeviceTest, AVeryLongTableIsLaunchedCallByCall) {
  open();
  std::vector<Call> calls(Device::maxNodesInGraph + 1, step[0]);
  ASSERT_TRUE(device->prepare(calls, 0).ok());
  ASSERT_TRUE(device->run(calls).ok());
  EXPECT_EQ(machine().captures, 0);
  EXPECT_EQ(count(), std::ssize(calls));
}

TEST_F(DeviceTest, SoIsOneCallThatStartsVeryManyKernels) {
  open();
  void *inner = &step[0];
  Call many = {[](runtime::Device &gpu, void *const *arguments) {
                 const Call &call = *static_cast<const Call *>(arguments[0]);
                 for (size_t i = 0; i <= Device::maxNodesInGraph; ++i)
                   call.kernel(gpu, call.arguments);
               },
               &inner};
  ASSERT_STREQ(device->prepare({&many, 1}, 0).message(), "");
  ASSERT_TRUE(device->run({&many, 1}).ok());
  EXPECT_EQ(machine().graphLaunches, 0);
  EXPECT_EQ(count(), Device::maxNodesInGraph + 1);
}

TEST_F(DeviceTest, TheFirstBadIndexGatesAllWorkUntilItIsReported) {
  open();
  setIndex(3, -100);
  setIndex(300, 10);
  setIndex(301, -1);
  setIndex(900, 77);
  ASSERT_TRUE(device->run(step).ok());
  ASSERT_TRUE(device->run(step).ok());
  std::optional<runtime::IndexFault> fault;
  ASSERT_TRUE(device->finish(fault).ok());
  EXPECT_THAT(fault, testing::Optional(testing::FieldsAre(1, 300, 10, 0, 10)));
  EXPECT_EQ(count(), 1);

  for (int64_t position : {300, 301, 900})
    setIndex(position, 9);
  ASSERT_TRUE(device->run(step).ok());
  ASSERT_TRUE(device->finish(fault).ok());
  EXPECT_FALSE(fault);
  EXPECT_EQ(count(), 3);
}

} // namespace
} // namespace berth::cuda
