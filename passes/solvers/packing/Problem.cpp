#include "passes/solvers/packing/Problem.h"

#include <numeric>
#include <tuple>

namespace berth::solvers::packing {
namespace {

/// One moment for each section: a birth that a death follows before the next birth.
std::vector<int64_t> sectionTimes(std::vector<int64_t> births, std::vector<int64_t> deaths) {
  std::ranges::sort(births);
  std::ranges::sort(deaths);
  std::vector<int64_t> times;
  size_t born = 0;
  for (int64_t death : deaths) {
    size_t bornBefore = born;
    while (born < births.size() && births[born] < death)
      ++born;
    if (born > bornBefore)
      times.push_back(births[born - 1]);
  }
  return times;
}

} // namespace

Problem::Problem(std::span<const Interval> intervals) {
  std::vector<int64_t> births, deaths;
  for (size_t origin = 0; origin < intervals.size(); ++origin)
    if (const Interval &it = intervals[origin]; it.size > 0 && it.lower < it.upper) {
      origins.push_back(origin);
      births.push_back(it.lower);
      deaths.push_back(it.upper);
    }
  std::vector<int64_t> times = sectionTimes(std::move(births), std::move(deaths));
  auto sectionFrom = [&](int64_t time) {
    return static_cast<int32_t>(std::ranges::lower_bound(times, time) - times.begin());
  };

  std::vector<Span> lives(intervals.size());
  for (size_t origin : origins)
    lives[origin] = {sectionFrom(intervals[origin].lower), sectionFrom(intervals[origin].upper)};
  std::ranges::sort(origins, {}, [&](size_t origin) {
    return std::tuple(lives[origin].first, lives[origin].last, intervals[origin].size, origin);
  });

  loads.resize(times.size() + 1);
  for (size_t origin : origins) {
    Buffer buffer = {lives[origin], intervals[origin].size};
    buffers.push_back(buffer);
    loads[buffer.life.first] += buffer.size;
    loads[buffer.life.last] -= buffer.size;
  }
  std::partial_sum(loads.begin(), loads.end(), loads.begin());
  peak = std::ranges::max(loads);
  loads.pop_back();
}

} // namespace berth::solvers::packing
