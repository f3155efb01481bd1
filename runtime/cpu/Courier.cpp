#include "runtime/cpu/Courier.h"

#include <cstring>
#include <unistd.h>
#include <utility>

namespace berth::cpu {

using runtime::Status;
using runtime::Transfer;

namespace {

constexpr size_t chunkBytes = size_t{512} << 10;

class Lock {
public:
  explicit Lock(pthread_mutex_t &mutex) : mutex(mutex) { pthread_mutex_lock(&mutex); }
  Lock(const Lock &) = delete;
  Lock &operator=(const Lock &) = delete;
  ~Lock() { pthread_mutex_unlock(&mutex); }

private:
  pthread_mutex_t &mutex;
};

Status copy(const Transfer::Route &route, size_t start, size_t bytes) {
  char *near = route.near + start;
  const uint64_t offset = route.offset + start;
  if (route.file != nullptr)
    return route.isStore ? route.file->write(offset, near, bytes)
                         : route.file->read(offset, near, bytes);
  char *far = route.memory + offset;
  std::memcpy(route.isStore ? far : near, route.isStore ? near : far, bytes);
  return {};
}

} // namespace

Status Courier::open() {
  const auto enter = [](void *argument) -> void * {
    auto *self = static_cast<Courier *>(argument);
    const Lock lock(self->mutex);
    self->serve();
    return nullptr;
  };
  if (const int error = pthread_create(&thread, nullptr, enter, this))
    return Status::error(BERTH_DEVICE_ERROR, "cannot start the thread for transfers: %s",
                         std::strerror(error));
  owner = getpid();
  return {};
}

Courier::~Courier() {
  if (getpid() != owner)
    return;
  {
    const Lock lock(mutex);
    isStopping = true;
    pthread_cond_signal(&posted);
  }
  pthread_join(thread, nullptr);
}

void Courier::serve() {
  while (!isStopping)
    if (queue != nullptr)
      moveChunk(*queue);
    else
      pthread_cond_wait(&posted, &mutex);
}

void Courier::start(Transfer &transfer, const Transfer::Route &route) {
  const Lock lock(mutex);
  transfer = {route};
  if (route.bytes == 0)
    return;
  Transfer **last = &queue;
  while (*last != nullptr)
    last = &(*last)->next;
  *last = &transfer;
  pthread_cond_signal(&posted);
}

void Courier::moveChunk(Transfer &transfer) {
  const size_t start = transfer.taken;
  const size_t left = transfer.route.bytes - start;
  const size_t bytes = left < chunkBytes ? left : chunkBytes;
  transfer.taken += bytes;
  if (bytes == left) {
    Transfer **place = &queue;
    while (*place != &transfer)
      place = &(*place)->next;
    *place = transfer.next;
  }

  ++busy;
  pthread_mutex_unlock(&mutex);
  const Status outcome = copy(transfer.route, start, bytes);
  pthread_mutex_lock(&mutex);
  --busy;
  if (failure.ok() && !outcome.ok())
    failure = outcome;
  transfer.done += bytes;
  pthread_cond_signal(&moved);
}

Status Courier::await(Transfer &transfer) {
  const Lock lock(mutex);
  while (transfer.done < transfer.route.bytes)
    if (transfer.taken < transfer.route.bytes)
      moveChunk(transfer);
    else
      pthread_cond_wait(&moved, &mutex);
  return failure.ok() ? Status() : std::exchange(failure, {});
}

Status Courier::settle() {
  const Lock lock(mutex);
  while (queue != nullptr || busy > 0)
    if (queue != nullptr)
      moveChunk(*queue);
    else
      pthread_cond_wait(&moved, &mutex);
  return std::exchange(failure, {});
}

} // namespace berth::cpu
