// Profile: how long each launch took, as tables for a reader and as a trace for Perfetto.

#pragma once

#include "runtime/model/Program.h"

#include <chrono>
#include <string>
#include <vector>

namespace berth::runtime {

class Profile final : public Stopwatch {
public:
  /// Later launches count in the summary, but would make the trace too large to open.
  static constexpr size_t maxTracedLaunches = 1'000'000;

  explicit Profile(std::span<const Site> sites) : sites(sites), totals(sites.size()) {}

  /// The calls that are recorded next belong to `entry`, one to each of its launches.
  void startRun(const Entry &entry, const Call *calls);
  void record(const Call &call, double seconds, const char *way) override;

  std::string summary() const;
  /// In the Trace Event format: each run, with its launches beneath it.
  Status writeTrace(const char *path) const;

private:
  using Clock = std::chrono::steady_clock;

  struct Total {
    int64_t launches = 0;
    double seconds = 0;
    const char *way = nullptr;
  };
  /// Times are in seconds since the profile began.
  struct Span {
    uint32_t site;
    double begin;
    double end;
  };
  struct Run {
    const Entry *entry;
    const Call *calls;
    size_t firstSpan;
  };

  template <typename Label>
  std::string table(const char *heading, size_t maxRows, Label label) const;

  std::span<const Site> sites;
  std::vector<Total> totals; ///< For each site.
  std::vector<Run> runs;
  std::vector<Span> spans;
  Clock::time_point origin = Clock::now();
};

} // namespace berth::runtime
