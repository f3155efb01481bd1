// Schedule: an entry, ready to run.

#pragma once

#include "runtime/abi/Device.h"

#include <vector>

namespace berth::runtime {

struct Schedule {
  /// `isWatched` says whether its progress is reported.
  Schedule(const berth_program &program, const Entry &entry, bool isWatched);

  std::vector<Call> calls;
  /// The calls, cut wherever the host has to act. On CUDA, each part of fixed sizes is a graph.
  /// There is always one.
  std::vector<std::span<const Call>> parts;
  std::vector<void *> arguments;
  /// The first call that writes state, or else their count.
  size_t firstChange = 0;
  /// The count of calls up to the last that can reject an index.
  size_t checked = 0;
  /// If it is watched: for each call, the estimated part of the whole that ends with it.
  std::vector<float> doneAfter;
  bool stale = true;     ///< Whether a binding has moved since `arguments` was filled.
  bool prepared = false; ///< Whether the device has seen them as they are.
};

} // namespace berth::runtime
