// What the tests of the CPU's routines share.

#pragma once

#include "runtime/cpu/Device.h"
#include "test/unit/support/References.h"

#include <cstring>
#include <sys/mman.h>
#include <unistd.h>

namespace berth::test {

using Floats = HostTensor<float>;

/// Runs each check on 1, 2 and 3 threads. Every tensor and workspace ends at a page that may not
/// be touched, and results start as NaNs.
class RoutineTest : public testing::Test {
protected:
  void SetUp() override {
    for (int threads : {1, 2, 3}) {
      runtime::Status status = cpu::createDevice({.threads = threads}, devices.emplace_back());
      if (status.code() == BERTH_DEVICE_ERROR && threads == 1)
        GTEST_SKIP() << status.message();
      ASSERT_STREQ(status.message(), "");
    }
  }

  template <typename Check>
  void onEachDevice(Check check) {
    for (const auto &owned : devices) {
      auto &device = static_cast<cpu::Device &>(*owned);
      SCOPED_TRACE(std::to_string(device.threads()) + " threads");
      check(device);
      for (auto [address, bytes] : std::exchange(mappings, {}))
        munmap(address, bytes);
    }
  }

  runtime::Workspace allocate(size_t bytes) {
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t usable = (bytes + page - 1) / page * page;
    auto *start = static_cast<char *>(
        mmap(nullptr, usable + page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mappings.emplace_back(start, usable + page);
    mprotect(start + usable, page, PROT_NONE);
    std::memset(start, 0xff, usable);
    return {start + usable - bytes, bytes};
  }

  template <typename T>
  runtime::View<T> poisoned(const HostTensor<T> &layout) {
    return layout.viewOf(static_cast<T *>(allocate(layout.storage.size() * sizeof(T)).data));
  }

  template <typename T>
  runtime::View<const T> upload(const HostTensor<T> &tensor) {
    if (!tensor)
      return {};
    T *copy = poisoned(tensor).data - tensor.offset;
    std::ranges::copy(tensor.storage, copy);
    return tensor.viewOf(static_cast<const T *>(copy));
  }

  template <typename T>
  static HostTensor<T> download(const runtime::View<T> &dense) {
    HostTensor<T> tensor(Shape(dense.sizes, dense.sizes + dense.rank),
                         Shape(dense.strides, dense.strides + dense.rank));
    std::copy_n(dense.data, tensor.storage.size(), std::begin(tensor.storage));
    return tensor;
  }

  Floats floats(const Shape &sizes, const Shape &strides = {}) {
    return Floats(sizes, strides).randomize(random);
  }

  std::mt19937 random;

private:
  std::vector<std::unique_ptr<runtime::Device>> devices;
  std::vector<std::pair<void *, size_t>> mappings;
};

/// Expects the same bits each time that it is given a result.
class SameBits {
public:
  void expect(const Floats &result) {
    if (!first)
      first = result;
    EXPECT_EQ(std::memcmp(&first.storage[0], &result.storage[0], 4 * result.storage.size()), 0);
  }

private:
  Floats first;
};

} // namespace berth::test
