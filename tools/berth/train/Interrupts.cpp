#include "tools/berth/train/Interrupts.h"

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>

namespace berth::driver::training {
namespace {

std::atomic<int> noted;
std::atomic<int64_t> notedAtMilliseconds;

void onSignal(int number) {
  timespec time = {};
  clock_gettime(CLOCK_MONOTONIC, &time);
  int64_t now = (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
  // Ctrl-C also ends whatever reads our output, which must not stop the save.
  std::signal(SIGPIPE, SIG_IGN);
  // Some programs send one signal twice: to their child, and to its group.
  if (!noted) {
    notedAtMilliseconds = now;
    noted = number;
  } else if (now - notedAtMilliseconds >= 1000) {
    obeyInterrupt();
  }
}

} // namespace

void deferInterrupts() {
  struct sigaction action = {};
  action.sa_handler = onSignal;
  action.sa_flags = SA_RESTART;
  for (int number : {SIGINT, SIGTERM})
    sigaction(number, &action, nullptr);
  // A run under nohup is meant to outlive its terminal.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN)
    sigaction(SIGHUP, &action, nullptr);
}

bool isInterrupted() { return noted != 0; }

void obeyInterrupt() {
  if (int number = noted) {
    std::signal(number, SIG_DFL);
    std::raise(number);
  }
}

} // namespace berth::driver::training
