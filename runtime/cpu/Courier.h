// Courier: a thread that makes transfers, in order, while the others compute.
//
// Transfers go in chunks, and whoever waits for one takes its chunks too. So a courier that gets no
// core, or does not exist after a fork, delays nothing.

#pragma once

#include "runtime/abi/Device.h"

#include <pthread.h>
#include <sys/types.h>

namespace berth::cpu {

class Courier {
public:
  Courier() = default;
  Courier(const Courier &) = delete;
  Courier &operator=(const Courier &) = delete;
  ~Courier();

  runtime::Status open();
  void start(runtime::Transfer &transfer, const runtime::Transfer::Route &route);
  /// These hand over the first failure since the last that was handed over.
  runtime::Status await(runtime::Transfer &transfer);
  runtime::Status settle();

private:
  // These need the mutex, and let go of it meanwhile.
  void moveChunk(runtime::Transfer &transfer);
  void serve();

  pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t posted = PTHREAD_COND_INITIALIZER;
  pthread_cond_t moved = PTHREAD_COND_INITIALIZER;
  pthread_t thread = {};
  pid_t owner = 0;
  bool isStopping = false;

  /// Those with chunks that nobody has taken.
  runtime::Transfer *queue = nullptr;
  int busy = 0;
  runtime::Status failure;
};

} // namespace berth::cpu
