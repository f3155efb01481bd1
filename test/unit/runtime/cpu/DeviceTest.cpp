#include "runtime/cpu/Device.h"

#include <gmock/gmock.h>

#include <array>
#include <latch>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

namespace berth::cpu {
namespace {

using testing::Each;
using testing::HasSubstr;

class DeviceTest : public testing::Test {
protected:
  Device &create(int threads) {
    EXPECT_STREQ(createDevice({.threads = threads}, owned).message(), "");
    return static_cast<Device &>(*owned);
  }

  std::unique_ptr<runtime::Device> owned;
};

TEST_F(DeviceTest, ParallelForCoversEachElementOnce) {
  for (int threads : {1, 2, 3}) {
    Device &device = create(threads);
    for (int64_t count : {0, 1, 7, 8, 1001}) {
      std::vector<int> visits(count);
      parallelFor(device, count, 7, [&](int64_t begin, int64_t end) {
        EXPECT_EQ(begin % 7, 0);
        for (int64_t i = begin; i < end; ++i)
          ++visits.at(i);
      });
      EXPECT_THAT(visits, Each(1));
    }
  }
}

TEST_F(DeviceTest, ParallelForCountsPast32Bits) {
  std::atomic<int64_t> covered = 0;
  parallelFor(create(2), int64_t{1} << 40, 1,
              [&](int64_t begin, int64_t end) { covered += end - begin; });
  EXPECT_EQ(covered, int64_t{1} << 40);
}

TEST_F(DeviceTest, WakesEveryWorkerFromSleep) {
  Device &device = create(4);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    std::latch together(4);
    std::array<int, 4> tasks = {};
    device.forEachTask(4, [&](int64_t, int thread) {
      together.arrive_and_wait();
      // The caller, too, falls asleep waiting.
      std::this_thread::sleep_for(std::chrono::milliseconds(thread));
      ++tasks.at(thread);
    });
    EXPECT_THAT(tasks, Each(1));
  }
}

TEST_F(DeviceTest, RunsManyShortJobsOnManyThreads) {
  Device &device = create(32);
  std::array<int, 5> runs = {};
  for (int job = 0; job < 20'000; ++job)
    device.forEachTask(runs.size(), [&](int64_t task, int) { ++runs[task]; });
  EXPECT_THAT(runs, Each(20'000));
}

TEST_F(DeviceTest, EachThreadStartsOnItsOwnRunOfTasks) {
  std::latch together(3);
  std::array<std::vector<int64_t>, 3> tasks;
  create(3).forEachTask(30, [&](int64_t task, int thread) {
    tasks.at(thread).push_back(task);
    if (tasks[thread].size() == 2)
      together.arrive_and_wait();
  });
  for (int thread = 0; thread < 3; ++thread) {
    EXPECT_EQ(tasks[thread].at(0), 10 * thread);
    EXPECT_EQ(tasks[thread].at(1), (10 * thread) + 1);
  }
}

TEST_F(DeviceTest, OtherThreadsFinishTheRunOfOneThatIsHeldUp) {
  std::latch others(99);
  std::array<int, 100> visits = {};
  create(3).forEachTask(visits.size(), [&](int64_t task, int) {
    ++visits[task];
    task == 0 ? others.wait() : others.count_down();
  });
  EXPECT_THAT(visits, Each(1));
}

TEST_F(DeviceTest, WorksInAForkedChild) {
  Device &device = create(3);
  const pid_t child = fork();
  if (child == 0) {
    int sum = 0;
    device.forEachTask(5, [&](int64_t task, int) { sum += task; });
    owned.reset();
    _exit(sum);
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(WEXITSTATUS(status), 10);
}

TEST_F(DeviceTest, StopsAtARejectedIndexAndThenRecovers) {
  Device &device = create(1);
  int count = 0;
  void *argument = &count;
  const runtime::Call increment = {
      [](runtime::Device &, void *const *arguments) { ++*static_cast<int *>(arguments[0]); },
      &argument};
  const runtime::Call reject = {
      [](runtime::Device &self, void *const *) { static_cast<Device &>(self).reject({}); },
      nullptr};

  std::optional<runtime::IndexFault> fault;
  ASSERT_TRUE(device.run(std::array{increment, reject, increment}).ok());
  ASSERT_TRUE(device.finish(fault).ok() && fault);
  EXPECT_EQ(fault->call, 1);
  EXPECT_EQ(count, 1);

  ASSERT_TRUE(device.run(std::array{increment}).ok());
  EXPECT_TRUE(device.finish(fault).ok() && !fault);
  EXPECT_EQ(count, 2);
}

TEST_F(DeviceTest, AllocatesAlignedBlocksOrSaysWhyNot) {
  Device &device = create(1);
  void *block = nullptr;
  ASSERT_TRUE(device.allocate(1000, &block).ok());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(block) % 256, 0U);
  for (size_t bytes : {SIZE_MAX, SIZE_MAX / 2})
    EXPECT_THAT(device.allocate(bytes, &block).message(), HasSubstr("cannot allocate"));
}

TEST_F(DeviceTest, NeedsAThread) {
  EXPECT_THAT(createDevice({.threads = 0}, owned).message(), HasSubstr("at least 1 thread, not 0"));
}

} // namespace
} // namespace berth::cpu
