// What both programs need in order to time oneDNN.

#pragma once

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <functional>
#include <memory>
#include <oneapi/dnnl/dnnl.hpp>
#include <random>
#include <sys/mman.h>
#include <thread>
#include <vector>

namespace berth::bench {

using Work = std::function<void()>;

/// Random floats on huge pages, like those of an arena. They live as long as this does.
class Buffers {
public:
  float *take(size_t bytes) {
    constexpr size_t page = 2 << 20;
    const size_t whole = (bytes + page) / page * page;
    auto *data = static_cast<float *>(std::aligned_alloc(page, whole));
    if (data == nullptr)
      throw std::bad_alloc();
    blocks.emplace_back(data, std::free);
    madvise(data, whole, MADV_HUGEPAGE);
    constexpr size_t period = 10007;
    std::uniform_real_distribution<float> uniform(-1, 1);
    for (size_t i = 0; i < bytes / sizeof(float); ++i)
      data[i] = i < period ? uniform(random) : data[i - period];
    return data;
  }

private:
  std::vector<std::unique_ptr<float, decltype(&std::free)>> blocks;
  std::minstd_rand random;
};

struct OneDnn {
  dnnl::engine engine{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream{engine};

  Work toRun(const dnnl::primitive &primitive, const std::unordered_map<int, dnnl::memory> &with) {
    return [=, this] {
      primitive.execute(stream, with);
      stream.wait();
    };
  }
};

/// The seconds that each piece of work takes. They take turns, and each counts at its best burst.
inline std::vector<double> timeInTurns(const std::vector<Work> &contenders, int rounds) {
  using namespace std::chrono_literals;
  using Clock = std::chrono::steady_clock;
  std::vector<double> best(contenders.size(), 1e30);
  for (int round = 0; round < rounds; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) {
      std::this_thread::sleep_for(3ms); // The last one's threads spin for a while.
      // A call wakes the threads and fills the caches. One that is long enough needs neither.
      for (const auto least : {0ms, 4ms}) {
        const auto start = Clock::now();
        std::chrono::duration<double> spent{};
        int calls = 0;
        for (; spent <= least; ++calls) {
          contenders[i]();
          spent = Clock::now() - start;
        }
        best[i] = std::min(best[i], spent.count() / calls);
        if (spent > 20ms)
          break;
      }
    }
  }
  return best;
}

} // namespace berth::bench
