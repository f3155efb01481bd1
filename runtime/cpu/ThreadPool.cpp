// The pool's protocol. One atomic word numbers the job, says whether workers may still enter it,
// and counts those inside. Its accesses are sequentially consistent, which is what keeps a waker
// from missing a thread that is about to sleep.

#include "runtime/cpu/ThreadPool.h"

#include <cstring>
#include <ctime>
#include <new>
#include <sched.h>
#include <unistd.h>

namespace berth::cpu {
namespace {

/// Long enough to bridge the serial stretches of a step, and short beside a time slice.
constexpr int64_t spinNanoseconds = 200'000;
constexpr int spinsPerYield = 64;

int64_t nanoseconds() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (int64_t{now.tv_sec} * 1'000'000'000) + now.tv_nsec;
}

bool isSet(const std::atomic<bool> *flag) {
  return flag != nullptr && flag->load(std::memory_order_relaxed);
}

void relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

} // namespace

template <typename Condition>
void ThreadPool::Signal::await(const Condition &isMet) {
  if (isMet())
    return;
  for (const int64_t deadline = nanoseconds() + spinNanoseconds; nanoseconds() < deadline;) {
    for (int spin = 0; spin < spinsPerYield; ++spin) {
      if (isMet())
        return;
      relax();
    }
    sched_yield(); // The thread that we wait for may need this core.
  }
  pthread_mutex_lock(&mutex);
  ++sleepers;
  while (!isMet())
    pthread_cond_wait(&changed, &mutex);
  --sleepers;
  pthread_mutex_unlock(&mutex);
}

void ThreadPool::Signal::wake() {
  pthread_mutex_lock(&mutex);
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&mutex);
}

runtime::Status ThreadPool::start(int threads) {
  owner = getpid();
  workers.reset(new (std::nothrow) Worker[threads - 1]);
  runs.reset(new (std::nothrow) Run[threads]);
  if (!workers || !runs)
    return runtime::Status::error(BERTH_OUT_OF_MEMORY, "no memory for %d threads", threads);
  const auto enter = [](void *argument) -> void * {
    const auto *worker = static_cast<Worker *>(argument);
    worker->pool->serve(worker->index);
    return nullptr;
  };
  for (; workerCount < threads - 1; ++workerCount) {
    Worker &worker = workers[workerCount];
    worker.pool = this;
    worker.index = workerCount + 1;
    if (const int error = pthread_create(&worker.handle, nullptr, enter, &worker))
      return runtime::Status::error(BERTH_DEVICE_ERROR, "cannot start thread %d of %d: %s",
                                    worker.index + 1, threads, std::strerror(error));
  }
  return {};
}

ThreadPool::~ThreadPool() {
  if (getpid() != owner) // A forked child has no workers.
    return;
  state += jobUnit + stopBit;
  jobPosted.wake();
  for (int i = 0; i < workerCount; ++i)
    pthread_join(workers[i].handle, nullptr);
}

int64_t ThreadPool::run(int64_t count, Dealing dealing, Task task, const void *context,
                        const std::atomic<bool> *stop) {
  if (count <= 1 || workerCount == 0) {
    int64_t index = 0;
    for (; index < count && !isSet(stop); ++index)
      task(context, index, 0);
    return index;
  }
  jobTask = task;
  jobContext = context;
  jobCount = count;
  jobStop = stop;
  const int threads = workerCount + 1;
  // Runs of single tasks would have no neighbours to keep together.
  jobDealing = count > threads ? dealing : Dealing::InOrder;
  for (int i = 0; i < threads && jobDealing == Dealing::InRuns; ++i) {
    runs[i].next.store(count * i / threads, std::memory_order_relaxed);
    runs[i].end = count * (i + 1) / threads;
  }
  tasksTaken.store(0, std::memory_order_relaxed);
  state += jobUnit + openBit;
  if (jobPosted.hasSleepers() && getpid() == owner)
    jobPosted.wake();
  drain(0);
  state -= openBit;
  helpersLeft.await([&] { return (state.load() & helpersMask) == 0; });
  const int64_t claimed = tasksTaken.load(std::memory_order_relaxed);
  return claimed < count ? claimed : count;
}

void ThreadPool::drain(int thread) {
  for (int source = thread; !isSet(jobStop);) {
    int64_t index = tasksTaken.fetch_add(1, std::memory_order_relaxed);
    if (index >= jobCount)
      return;
    // The count has reserved a task, so some run still has one.
    if (jobDealing == Dealing::InRuns)
      while ((index = runs[source].next.fetch_add(1, std::memory_order_relaxed)) >=
             runs[source].end)
        source = (source + 1) % (workerCount + 1);
    jobTask(jobContext, index, thread);
  }
}

void ThreadPool::serve(int thread) {
  for (uint64_t seen = 0;;) {
    const uint64_t lastJob = seen / jobUnit;
    jobPosted.await([&] {
      seen = state.load();
      return seen / jobUnit != lastJob;
    });
    bool entered = false;
    while ((seen & openBit) != 0 && !entered)
      entered = state.compare_exchange_weak(seen, seen + 1);
    if ((seen & stopBit) != 0)
      return;
    if (!entered)
      continue;
    drain(thread);
    if ((--state & helpersMask) == 0 && helpersLeft.hasSleepers())
      helpersLeft.wake();
  }
}

} // namespace berth::cpu
