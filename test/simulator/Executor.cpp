// Runs the threads of a launch, one block at a time.
//
// Each warp runs as far as it can before the next starts, and each lane as far as it can before
// the next, so a missing barrier shows as a wrong result. Their order changes with every block.
// A fiber runs one thread after another, and a second is needed only when a thread has to wait:
// a kernel without shuffles or barriers switches twice for each warp.

#include "test/simulator/Fiber.h"
#include "test/simulator/Machine.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <random>
#include <span>

dim3 threadIdx, blockIdx, blockDim, gridDim;

// The linker gives the bounds of the section that holds all shared memory.
[[gnu::weak, gnu::visibility("hidden")]] extern char sharedBegin[] asm("__start_berth_shared");
[[gnu::weak, gnu::visibility("hidden")]] extern char sharedEnd[] asm("__stop_berth_shared");

namespace berth::simulator {
namespace {

constexpr unsigned threadsPerWarp = 32;

enum class Phase : uint8_t { Fresh, Ready, AtExchange, AtBarrier, Exited };

struct Thread {
  Phase phase = Phase::Fresh;
  unsigned lane = 0;
  dim3 index;
  Fiber *fiber = nullptr;
  Site site;
  unsigned mask = 0;
  unsigned source = 0;
  uint64_t sent = 0;
  uint64_t received = 0;
};

bool sameSite(const Site &a, const Site &b) {
  return a.line() == b.line() && a.column() == b.column() &&
         (a.file_name() == b.file_name() || std::strcmp(a.file_name(), b.file_name()) == 0);
}

Outcome misuse(const Site &site, const char *what) {
  return {cudaErrorLaunchFailure,
          std::string(site.file_name()) + ":" + std::to_string(site.line()) + ": " + what};
}

dim3 unflatten(uint64_t number, dim3 extent) {
  return {static_cast<unsigned>(number % extent.x),
          static_cast<unsigned>(number / extent.x % extent.y),
          static_cast<unsigned>(number / extent.x / extent.y)};
}

/// The bytes of shared memory that were written, in whole words. Poisons them again.
size_t takeSharedBytes() {
  constexpr uint32_t fresh = ~0U;
  size_t bytes = 0;
  for (char *word = sharedBegin; sharedEnd - word >= 4; word += sizeof fresh)
    if (std::memcmp(word, &fresh, sizeof fresh) != 0) {
      bytes += sizeof fresh;
      std::memcpy(word, &fresh, sizeof fresh);
    }
  return bytes;
}

class Executor {
public:
  Outcome run(const Launch &kernel);

  /// Called by the running thread.
  Thread &current() { return *running; }
  void wait(Phase phase, const Site &site);

private:
  Outcome runBlock();
  Outcome runWarp(std::span<Thread> warp);
  static Outcome completeExchanges(std::span<Thread> warp, bool &progressed);
  Outcome completeBarrier(bool &progressed);

  void enter(Thread &thread);
  Fiber *takeFiber();
  static void work();

  const Launch *launch = nullptr;
  std::mt19937_64 random;
  std::vector<Thread> threads;
  std::vector<unsigned> warpOrder;
  std::vector<Thread *> fresh; ///< The running warp's threads that have not started.
  Thread *running = nullptr;
  Fiber *runningFiber = nullptr;
  std::vector<std::unique_ptr<Fiber>> fibers;
  std::vector<Fiber *> idle;
};

Executor executor;

Outcome Executor::run(const Launch &kernel) {
  // A failed launch leaves its fibers in the middle of their threads.
  if (idle.size() != fibers.size()) {
    idle.clear();
    fibers.clear();
    fresh.clear();
  }
  if (!std::exchange(launch, &kernel))
    takeSharedBytes();
  gridDim = kernel.grid;
  blockDim = kernel.block;
  random.seed(machine().orderSeed++);

  threads.assign(size_t{blockDim.x} * blockDim.y * blockDim.z, {});
  for (unsigned number = 0; number < threads.size(); ++number) {
    threads[number].lane = number % threadsPerWarp;
    threads[number].index = unflatten(number, blockDim);
  }
  warpOrder.resize((threads.size() + threadsPerWarp - 1) / threadsPerWarp);
  std::iota(warpOrder.begin(), warpOrder.end(), 0);

  std::vector<uint64_t> blockOrder(uint64_t{gridDim.x} * gridDim.y * gridDim.z);
  std::iota(blockOrder.begin(), blockOrder.end(), 0);
  std::ranges::shuffle(blockOrder, random);
  for (uint64_t block : blockOrder) {
    blockIdx = unflatten(block, gridDim);
    if (Outcome outcome = runBlock(); outcome.error != cudaSuccess)
      return outcome;
  }
  if (takeSharedBytes() > 48 << 10)
    return {cudaErrorLaunchFailure, "a kernel has at most 48 KiB of static shared memory"};
  return {};
}

Outcome Executor::runBlock() {
  for (Thread &thread : threads)
    thread.phase = Phase::Fresh;
  for (bool progressed = true; progressed;) {
    std::ranges::shuffle(warpOrder, random);
    for (unsigned warp : warpOrder) {
      std::span<Thread> rest = std::span(threads).subspan(size_t{warp} * threadsPerWarp);
      Outcome outcome = runWarp(rest.first(std::min<size_t>(rest.size(), threadsPerWarp)));
      if (outcome.error != cudaSuccess)
        return outcome;
    }
    if (Outcome outcome = completeBarrier(progressed); outcome.error != cudaSuccess)
      return outcome;
  }
  return {};
}

/// Returns once every lane has exited or stands at a barrier.
Outcome Executor::runWarp(std::span<Thread> warp) {
  for (bool progressed = true; progressed;) {
    auto flip = static_cast<unsigned>(random() % threadsPerWarp);
    for (unsigned turn = 0; turn < threadsPerWarp; ++turn) {
      if ((turn ^ flip) >= warp.size())
        continue;
      Thread &thread = warp[turn ^ flip];
      if (thread.phase == Phase::Fresh) {
        fresh.push_back(&thread);
      } else if (thread.phase == Phase::Ready) {
        // Threads are fresh all at once, so this fiber will find none to go on with.
        runningFiber = thread.fiber;
        enter(thread);
        runningFiber->resume();
      }
    }
    while (!fresh.empty()) {
      runningFiber = takeFiber();
      runningFiber->resume();
    }
    if (Outcome outcome = completeExchanges(warp, progressed); outcome.error != cudaSuccess)
      return outcome;
  }
  return {};
}

/// Stricter than hardware, which lets a mask name lanes that have exited.
Outcome Executor::completeExchanges(std::span<Thread> warp, bool &progressed) {
  progressed = false;
  const Thread *stuck = nullptr;
  for (Thread &leader : warp) {
    if (leader.phase != Phase::AtExchange)
      continue;
    unsigned arrived = 0;
    for (const Thread &thread : warp)
      if (thread.phase == Phase::AtExchange && thread.mask == leader.mask &&
          sameSite(thread.site, leader.site))
        arrived |= 1U << thread.lane;
    if (arrived != leader.mask) {
      stuck = &leader;
      continue;
    }
    for (Thread &thread : warp) {
      if ((arrived >> thread.lane & 1) == 0)
        continue;
      if (thread.source >= threadsPerWarp || (arrived >> thread.source & 1) == 0)
        return misuse(thread.site, "a shuffle reads a lane outside its mask");
      thread.received = warp[thread.source].sent;
      thread.phase = Phase::Ready;
    }
    progressed = true;
  }
  if (stuck && !progressed)
    return misuse(stuck->site, "the lanes that reach a shuffle are not those of its mask");
  return {};
}

/// Stricter than hardware, which excuses threads that have exited.
Outcome Executor::completeBarrier(bool &progressed) {
  auto waiter = std::ranges::find(threads, Phase::AtBarrier, &Thread::phase);
  progressed = waiter != threads.end();
  if (!progressed)
    return {};
  for (Thread &thread : threads) {
    if (thread.phase != Phase::AtBarrier || !sameSite(thread.site, waiter->site))
      return misuse(waiter->site, "only some threads of a block reach a barrier");
    thread.phase = Phase::Ready;
  }
  return {};
}

void Executor::enter(Thread &thread) {
  running = &thread;
  threadIdx = thread.index;
}

void Executor::wait(Phase phase, const Site &site) {
  running->phase = phase;
  running->site = site;
  running->fiber = runningFiber;
  runningFiber->pause();
}

Fiber *Executor::takeFiber() {
  if (idle.empty())
    return fibers.emplace_back(std::make_unique<Fiber>(work)).get();
  Fiber *fiber = idle.back();
  idle.pop_back();
  return fiber;
}

void Executor::work() {
  for (;;) {
    while (!executor.fresh.empty()) {
      executor.enter(*executor.fresh.back());
      executor.fresh.pop_back();
      executor.launch->thread();
      executor.running->phase = Phase::Exited;
    }
    executor.idle.push_back(executor.runningFiber);
    executor.runningFiber->pause();
  }
}

} // namespace

Outcome execute(const Launch &launch) { return executor.run(launch); }

unsigned laneInWarp() { return executor.current().lane; }

uint64_t exchange(unsigned mask, uint64_t bits, unsigned source, const Site &site) {
  Thread &thread = executor.current();
  thread.mask = mask;
  thread.sent = bits;
  thread.source = source;
  executor.wait(Phase::AtExchange, site);
  return thread.received;
}

void barrier(const Site &site) { executor.wait(Phase::AtBarrier, site); }

} // namespace berth::simulator
