// Device: what a model needs from the machine that it runs on.

#pragma once

#include "runtime/abi/Program.h"
#include "runtime/abi/Status.h"

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

namespace berth::runtime {

/// One kernel call, with its addresses resolved.
struct Call {
  Kernel kernel;
  void *const *arguments;
  bool varies = false; ///< Whether it has, or computes, a size that differs from run to run.
};

/// Is told how long each call took, as soon as it has finished.
class Stopwatch {
public:
  /// `way` is null, or a literal that says how a routine with several ways ran.
  virtual void record(const Call &call, double seconds, const char *way) = 0;

protected:
  ~Stopwatch() = default;
};

/// An index that `checkIndex` rejected.
struct IndexFault {
  int64_t call = 0;    ///< Position of the check among the calls.
  int64_t element = 0; ///< Row-major position of the index in its tensor.
  int64_t value = 0;
  int64_t lower = 0;
  int64_t upper = 0;
};

struct DeviceOptions {
  int threads = 1;         ///< CPU: never more than the plan's workspaces were sized for.
  void *stream = nullptr;  ///< CUDA: the caller's stream.
  bool allowsTf32 = false; ///< CUDA: whether products may round their operands to TF32.
};

/// Lets a CPU's kernel stop between two of its tasks, and go on when it is called again.
struct Bookmark {
  const std::atomic<bool> *stop = nullptr; ///< Null if it must finish this time.
  int64_t tasksDone = 0;
  bool isUnfinished = false;
};

/// A file that transfers reach, from any thread.
class FarFile {
public:
  virtual Status read(uint64_t offset, void *outData, size_t bytes) const = 0;
  virtual Status write(uint64_t offset, const void *data, size_t bytes) const = 0;

protected:
  ~FarFile() = default;
};

/// A slot for one copy at a time, between the device and the host's memory or a file.
struct Transfer {
  struct Route {
    bool isStore = false;
    char *near = nullptr;
    size_t bytes = 0;
    /// The far end is at `offset` in one of these two.
    char *memory = nullptr;
    const FarFile *file = nullptr;
    uint64_t offset = 0;
  };

  // For the device to use as it likes.
  Route route;
  size_t taken = 0;
  size_t done = 0;
  Transfer *next = nullptr;
};

/// Only the factory, `prepare`, `openLink` and those that say so may allocate. No method aborts.
class Device {
public:
  virtual ~Device() = default;

  /// The block lives as long as the device, and is aligned to 256 bytes.
  virtual Status allocate(size_t bytes, void **outBlock) = 0;
  /// The same in the host's memory, pinned for a GPU.
  virtual Status allocateOnHost(size_t bytes, void **outBlock) { return allocate(bytes, outBlock); }
  /// Whether kernels can use memory at this address.
  virtual bool reaches(const void * /*storage*/) { return true; }
  virtual Status copyFromHost(void *destination, const void *source, size_t bytes) = 0;
  /// Waits for earlier work.
  virtual Status copyToHost(void *destination, const void *source, size_t bytes) = 0;
  virtual Status fill(void *destination, uint8_t byte, size_t bytes) = 0;

  /// Comes before any transfer. The slots must outlive their use.
  virtual Status openLink(std::span<Transfer> slots) = 0;
  /// A transfer follows all earlier work, and work after its wait follows it.
  virtual Status startTransfer(Transfer &slot, const Transfer::Route &route) = 0;
  virtual Status awaitTransfer(Transfer &slot) = 0;
  /// The host waits for all of them. Either wait may tell of an earlier one's failure.
  virtual Status settleTransfers() = 0;
  /// Whether kernels are called only to be asked what they need, and must start nothing.
  virtual bool isRehearsing() const { return false; }

  /// Later work goes to this stream, after all that is queued on the one before.
  virtual Status setStream(void * /*stream*/) { return {}; }

  /// Lets the device record the calls, with the addresses that they have now, for every `run` of
  /// this very span. Only the first `checkedCalls` can reject an index.
  virtual Status prepare(std::span<const Call> /*calls*/, size_t /*checkedCalls*/) { return {}; }
  /// A run of an entry begins, whose computed sizes are its own.
  virtual void forgetCounts() {}
  /// Starts the calls in order. Once an index is rejected, no later call changes any state.
  virtual Status run(std::span<const Call> calls) = 0;
  /// Waits for the checks of the last `run`, and hands over its fault, so that the next can
  /// proceed.
  virtual Status finish(std::optional<IndexFault> &outFault) = 0;

  /// While there is one, `run` times each call by itself.
  Stopwatch *stopwatch = nullptr;

  /// While there is one, a CPU's kernel may return with its work undone once it is set.
  const std::atomic<bool> *abandonSignal = nullptr;
  /// Only for a call that cannot be abandoned, and whose launch `isOneJob`.
  Bookmark *bookmark = nullptr;

  bool isAbandoned() const {
    return abandonSignal != nullptr && abandonSignal->load(std::memory_order_relaxed);
  }
};

/// Each target defines one, as `backend` in its namespace.
struct Backend {
  Status (*createDevice)(const DeviceOptions &options, std::unique_ptr<Device> &outDevice);
};

} // namespace berth::runtime
