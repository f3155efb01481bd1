#include "runtime/model/Schedule.h"

#include <algorithm>

namespace berth::runtime {
namespace {

/// As so many FLOPs, at the bounds of any sizes. It is rough, and the same for all targets.
double effortOf(const berth_program &program, const Launch &launch) {
  constexpr double perByte = 20;
  constexpr double perLaunch = 1e5;
  if (launch.site >= program.sites.size())
    return perLaunch;
  const Site &site = program.sites[launch.site];
  return perLaunch + static_cast<double>(site.flops) + (perByte * static_cast<double>(site.bytes));
}

/// A graph cannot be stopped, so none may take more than some 20 ms of a modest GPU.
void cutShort(const berth_program &program, const Entry &entry, std::vector<size_t> &ends) {
  constexpr double mostEffort = 1e11;
  constexpr size_t mostLaunches = 2048;
  double effort = 0;
  for (size_t first = 0, next = 0; next < entry.launches.size(); ++next) {
    double own = effortOf(program, entry.launches[next]);
    if (effort + own > mostEffort || next - first == mostLaunches) {
      ends.push_back(first = next);
      effort = 0;
    }
    effort += own;
  }
}

/// A long run of calls whose sizes are fixed can still be a graph.
void cutAroundFixed(std::span<const Call> calls, std::vector<size_t> &ends) {
  constexpr size_t fewestForGraph = 16;
  for (size_t first = 0, last = 0; first < calls.size(); first = ++last) {
    while (last < calls.size() && !calls[last].varies)
      ++last;
    if (last - first >= fewestForGraph)
      ends.insert(ends.end(), {first, last});
  }
}

std::vector<float> sharesDone(const berth_program &program, const Entry &entry) {
  double total = 0;
  for (const Launch &launch : entry.launches)
    total += effortOf(program, launch);
  std::vector<float> shares;
  double done = 0;
  for (const Launch &launch : entry.launches)
    shares.push_back(static_cast<float>((done += effortOf(program, launch)) / total));
  return shares;
}

} // namespace

Schedule::Schedule(const berth_program &program, const Entry &entry, bool isWatched)
    : arguments(entry.arguments.size()),
      firstChange(
          static_cast<size_t>(std::ranges::find(entry.launches, Writes::State, &Launch::writes) -
                              entry.launches.begin())),
      checked(entry.checks.empty() ? 0 : entry.checks.back().launch + 1) {
  calls.reserve(entry.launches.size());
  void *const *next = arguments.data();
  for (const Launch &launch : entry.launches) {
    calls.push_back({launch.kernel, next, launch.varies});
    next += launch.argumentCount;
  }
  if (isWatched)
    doneAfter = sharesDone(program, entry);

  std::vector<size_t> ends(entry.bucketsReady.begin(), entry.bucketsReady.end());
  // On a GPU, a failed check stops neither transfers nor routines that add to the accumulators.
  if (program.transferSlots > 0 ||
      (program.accumulation.calls > 0 && entry.info.kind == BERTH_ENTRY_TRAIN))
    ends.push_back(checked);
  cutAroundFixed(calls, ends);
  if (isWatched && program.target == BERTH_TARGET_CUDA) {
    ends.push_back(firstChange);
    cutShort(program, entry, ends);
  }
  std::ranges::sort(ends);

  size_t begin = 0;
  for (size_t end : ends)
    if (begin < end && end < calls.size()) {
      parts.emplace_back(calls.data() + begin, end - begin);
      begin = end;
    }
  parts.emplace_back(calls.data() + begin, calls.size() - begin);
}

} // namespace berth::runtime
