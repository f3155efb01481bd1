// LLVM and libstdc++ call arc4random, which glibc has only since 2.36. With one of its own, the
// driver that is built on a newer system still loads on 2.34.

#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <tuple>

extern "C" [[gnu::visibility("hidden")]] uint32_t drawWord() noexcept asm("arc4random");

uint32_t drawWord() noexcept {
  auto word = static_cast<uint32_t>(std::chrono::steady_clock::now().time_since_epoch().count());
  std::ignore = getentropy(&word, sizeof word);
  return word;
}
