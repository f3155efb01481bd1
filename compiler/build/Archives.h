// The runtime's libraries, as they were built with Berth, embedded so that no user builds them
// again.

#pragma once

#include <span>
#include <string_view>

namespace berth::build {

struct Archive {
  std::string_view bytes;
  std::string_view extensions; ///< Of the CPU, that it needs: "avx2 fma".
};

Archive portableArchive();
/// The CPU's routines, from the oldest instruction set to the newest. The first needs nothing.
std::span<const Archive> cpuArchives();

} // namespace berth::build
