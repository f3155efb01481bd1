// ThreadPool: persistent workers that help the calling thread through a list of tasks.
//
// The caller never waits for a worker to arrive, only for those that are inside a task. So a pool
// whose workers get no core, or do not exist after a fork, runs at the speed of one thread.

#pragma once

#include "runtime/abi/Status.h"

#include <atomic>
#include <cstdint>
#include <memory>
#include <pthread.h>
#include <sys/types.h>

namespace berth::cpu {

/// Which task a thread takes next.
enum class Dealing : uint8_t {
  /// The next of its own run of neighbours, and then of another's. Their memory so tends to stay
  /// in one core's cache from job to job, and threads seldom write side by side.
  InRuns,
  /// The first that is left. So a task may wait for an earlier one.
  InOrder,
};

class ThreadPool {
public:
  /// `thread` is below the pool's size, and differs between tasks that run at the same time.
  using Task = void (*)(const void *context, int64_t index, int thread);

  ThreadPool() = default;
  ThreadPool(const ThreadPool &) = delete;
  ThreadPool &operator=(const ThreadPool &) = delete;
  ~ThreadPool();

  /// Call once. `threads` counts the caller of `run`.
  runtime::Status start(int threads);

  /// Does tasks 0 to count - 1, but starts no more once `stop` is set. Returns how many are done.
  int64_t run(int64_t count, Dealing dealing, Task task, const void *context,
              const std::atomic<bool> *stop = nullptr);

private:
  static constexpr size_t cacheLine = 64;

  /// The tasks that are left of one thread's share.
  struct alignas(cacheLine) Run {
    std::atomic<int64_t> next = 0;
    int64_t end = 0;
  };

  struct Worker {
    ThreadPool *pool = nullptr;
    int index = 0;
    pthread_t handle = {};
  };

  /// Lets threads wait for a change of `state`: first spinning, then asleep.
  class Signal {
  public:
    template <typename Condition>
    void await(const Condition &isMet);
    bool hasSleepers() const { return sleepers.load() != 0; }
    void wake();

  private:
    std::atomic<int> sleepers = 0;
    pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
  };

  void serve(int thread);
  void drain(int thread);

  // The fields of `state`.
  static constexpr uint64_t helpersMask = (uint64_t{1} << 30U) - 1; ///< Workers inside the job.
  static constexpr uint64_t openBit = uint64_t{1} << 30U;           ///< Workers may enter.
  static constexpr uint64_t stopBit = uint64_t{1} << 31U;
  static constexpr uint64_t jobUnit = uint64_t{1} << 32U; ///< The rest numbers the jobs.

  alignas(cacheLine) std::atomic<uint64_t> state = 0;
  // The job, written only while it is closed and has no helpers.
  Task jobTask = nullptr;
  const void *jobContext = nullptr;
  int64_t jobCount = 0;
  Dealing jobDealing = Dealing::InOrder;
  const std::atomic<bool> *jobStop = nullptr;
  std::unique_ptr<Worker[]> workers;
  std::unique_ptr<Run[]> runs; ///< One for each thread.
  int workerCount = 0;
  pid_t owner = 0;

  alignas(cacheLine) std::atomic<int64_t> tasksTaken = 0;
  alignas(cacheLine) Signal jobPosted;
  Signal helpersLeft;
};

} // namespace berth::cpu
