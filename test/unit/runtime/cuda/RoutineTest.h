// What the tests of the CUDA routines share: a simulated device, and tensors on it.

#pragma once

#include "runtime/abi/cuda/Routines.h"
#include "test/simulator/Machine.h"
#include "test/unit/support/Halves.h"
#include "test/unit/support/References.h"

#include <gmock/gmock.h>

#include <deque>

namespace berth::cuda {

using namespace berth::test;
using testing::HasSubstr;
using Floats = HostTensor<float>;

inline constexpr double tolerance = 2e-6;
inline constexpr size_t blasBytes = 16 << 10;

/// Gives each tensor an allocation of its own, so that the simulator sees any overrun.
class RoutineTest : public testing::Test {
protected:
  void SetUp() override {
    simulator::reset();
    cudaStreamCreate(&stream);
    device = std::make_unique<Device>(runtime::DeviceOptions{.stream = stream});
    ASSERT_TRUE(device->open().ok());
  }
  void TearDown() override {
    device.reset();
    cudaStreamDestroy(stream);
  }

  static Workspace allocate(size_t bytes) {
    Workspace workspace{.bytes = bytes};
    EXPECT_EQ(cudaMalloc(&workspace.data, bytes), cudaSuccess);
    return workspace;
  }

  template <typename T>
  static View<T> poisoned(const HostTensor<T> &layout) {
    return layout.viewOf(static_cast<T *>(allocate(layout.storage.size() * sizeof(T)).data));
  }

  template <typename T>
  View<const T> upload(const HostTensor<T> &tensor) {
    if (!tensor)
      return {};
    T *copy = poisoned(tensor).data - tensor.offset;
    EXPECT_TRUE(
        device->copyFromHost(copy, &tensor.storage[0], tensor.storage.size() * sizeof(T)).ok());
    return tensor.viewOf(static_cast<const T *>(copy));
  }

  template <typename T>
  HostTensor<T> download(const View<T> &dense) {
    HostTensor<T> tensor(Shape(dense.sizes, dense.sizes + dense.rank),
                         Shape(dense.strides, dense.strides + dense.rank));
    size_t bytes = tensor.storage.size() * sizeof(T);
    EXPECT_STREQ(device->copyToHost(&tensor.storage[0], dense.data, bytes).message(), "");
    return tensor;
  }

  /// Captures and runs `routine` as a step's only call, and returns the error message.
  std::string run(std::function<void()> routine) {
    void *argument = &routine;
    // A device asks cuDNN about a table of calls only once, so no two runs share one.
    runtime::Call &call =
        calls.emplace_back(runtime::Call{[](runtime::Device &, void *const *arguments) {
                                           (*static_cast<std::function<void()> *>(arguments[0]))();
                                         },
                                         &argument});
    runtime::Status status = device->prepare({&call, 1}, 1);
    return (status.ok() ? device->run({&call, 1}) : status).message();
  }

  Floats floats(const Shape &sizes, const Shape &strides = {}) {
    return Floats(sizes, strides).randomize(random);
  }

  cudaStream_t stream = nullptr;
  std::unique_ptr<Device> device;
  std::mt19937 random;
  std::deque<runtime::Call> calls;
};

} // namespace berth::cuda
