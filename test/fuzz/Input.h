// What the fuzzers share. Each goes through the entry point that users reach, which takes a path.

#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace berth::fuzz {

/// Returns the path of a file in memory that holds these bytes, until the next call.
inline std::string asFile(const uint8_t *data, size_t size) {
  static const int file = memfd_create("input", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, data, size, 0) != static_cast<ssize_t>(size))
    std::abort();
  return "/proc/self/fd/" + std::to_string(file);
}

/// Unlike assert, it holds in every build.
inline void require(bool condition) {
  if (!condition)
    std::abort();
}

} // namespace berth::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
