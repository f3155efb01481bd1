// Packer: greedy orders first, because they are quick and often enough, and then exact search.
//
// The search answers only whether a height can be reached. It is asked for the goal first. If it
// gives up, the large buffers are packed alone and the rest put around them. Then it is asked for
// heights between the last that it missed and the best packing so far.

#include "passes/solvers/Packer.h"

#include "passes/solvers/packing/Greedy.h"
#include "passes/solvers/packing/Search.h"

#include <cmath>
#include <numeric>
#include <utility>

namespace berth::solvers {
namespace {

using packing::Placement;
using packing::Problem;

int64_t usualWork(const Problem &problem) {
  return 20'000'000 + 10'000 * std::ssize(problem.buffers);
}

class Packer {
public:
  Packer(const Problem &problem, const PackOptions &options)
      : problem(problem), capacity(options.capacity), lowerBound(problem.peak),
        margin(static_cast<int64_t>(static_cast<double>(problem.peak) * options.tolerance)),
        workLeft(options.work.value_or(usualWork(problem))) {
    for (const packing::Buffer &buffer : problem.buffers)
      grain = std::gcd(grain, buffer.size);
  }

  /// The offsets are in the problem's order.
  Packing run() && {
    best = packing::placeGreedily(problem, goal(), std::max(workLeft, usualWork(problem)));
    // Every height below `from` has been ruled out or given up.
    int64_t from = goal();
    int64_t height = from;
    bool isFirstAttempt = true;
    while (best.height > goal() && workLeft > 0) {
      height -= height % grain;
      if (!reach(height))
        from = height + grain;
      if (std::exchange(isFirstAttempt, false) && best.height > goal())
        packLargeFirst();
      if (best.height - from <= margin)
        break;
      height = between(from, best.height - grain);
    }
    return {std::move(best.offsets), best.height, lowerBound};
  }

private:
  /// The height that ends the search.
  int64_t goal() const { return std::max(lowerBound, capacity.value_or(lowerBound + margin)); }

  bool reach(int64_t height) {
    packing::SearchResult result = packing::search(problem, height, workLeft / 2 + 1);
    workLeft -= result.work;
    if (result.isImpossible)
      lowerBound = std::max(lowerBound, height + grain);
    if (result.placement)
      best = std::move(*result.placement);
    return result.placement.has_value();
  }

  /// A search can lose itself in the orders of many small buffers, when a large one is misplaced.
  void packLargeFirst() {
    auto isLarge = [&](const packing::Buffer &buffer) { return buffer.size >= problem.peak / 64; };
    std::vector<Interval> large;
    for (const packing::Buffer &buffer : problem.buffers)
      if (isLarge(buffer))
        large.push_back({buffer.life.first, buffer.life.last, buffer.size});
    if (large.empty() || large.size() == problem.buffers.size())
      return;
    workLeft /= 2;
    Packing alone = pack(large, {.work = workLeft});

    std::vector<std::optional<int64_t>> fixed;
    fixed.reserve(problem.buffers.size());
    auto offset = alone.offsets.begin();
    for (const packing::Buffer &buffer : problem.buffers)
      fixed.push_back(isLarge(buffer) ? std::optional(*offset++) : std::nullopt);
    Placement placement = packing::placeGreedily(problem, goal(), usualWork(problem), fixed);
    if (placement.height < best.height)
      best = std::move(placement);
  }

  /// Halfway by ratio of waste: from 0.2% and 20% it gives 2%.
  int64_t between(int64_t low, int64_t high) const {
    auto waste = [&](int64_t height) { return static_cast<double>(height - problem.peak); };
    double middle = std::sqrt(std::max(waste(low), waste(high) / 64) * waste(high));
    return std::clamp(problem.peak + static_cast<int64_t>(middle), low, high);
  }

  const Problem &problem;
  std::optional<int64_t> capacity;
  int64_t lowerBound, margin, workLeft;
  Placement best;
  /// Divides every size, and so every height worth asking for.
  int64_t grain = 0;
};

} // namespace

Packing pack(std::span<const Interval> buffers, const PackOptions &options) {
  Problem problem(buffers);
  Packing packing = Packer(problem, options).run();
  std::vector<int64_t> offsets = std::exchange(packing.offsets, {});
  packing.offsets.resize(buffers.size());
  for (size_t number = 0; number < problem.origins.size(); ++number)
    packing.offsets[problem.origins[number]] = offsets[number];
  // A buffer that is never live lies at offset 0, and still has to fit.
  for (const Interval &buffer : buffers) {
    packing.height = std::max(packing.height, buffer.size);
    packing.lowerBound = std::max(packing.lowerBound, buffer.size);
  }
  return packing;
}

int64_t peakLiveBytes(std::span<const Interval> buffers) { return Problem(buffers).peak; }

} // namespace berth::solvers
