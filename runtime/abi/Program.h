// Program: the constant tables that generated code fills, and that a Model runs.

#pragma once

// It includes so little on purpose: the standard library's headers would be most of the time that a
// model's tables take to compile.
#include "runtime/berth.h"

namespace berth::runtime {

class Device;
struct Backend;

/// `arguments` are the addresses of a launch's operands, then its results, then its workspace.
/// `device` is always of the target that the kernel was emitted for.
using Kernel = void (*)(Device &device, void *const *arguments);

/// A constant array.
template <typename T>
class Table {
public:
  constexpr Table() = default;
  template <size_t Count>
  constexpr Table(const T (&rows)[Count]) : rows(rows), count(Count) {}

  const T *data() const { return rows; }
  size_t size() const { return count; }
  bool empty() const { return count == 0; }
  const T *begin() const { return rows; }
  const T *end() const { return rows + count; }
  const T &back() const { return rows[count - 1]; }
  const T &operator[](size_t index) const { return rows[index]; }

private:
  const T *rows = nullptr;
  size_t count = 0;
};

struct Initializer {
  enum Kind : uint8_t {
    None,
    Repeat,  ///< `bytes` holds one element.
    Dense,   ///< `bytes` holds every element.
    Normal,  ///< `scale` times a standard normal number.
    Uniform, ///< `shift` plus `scale` times a number in [0, 1).
  };
  Kind kind = None;
  const char *bytes = nullptr;
  double scale = 0;
  double shift = 0;
};

/// A tensor outside the arena.
struct Binding {
  berth_tensor_info info;
  Initializer initializer;
  /// The binding, of the same role and no smaller, in whose room it lies; -1 if it has its own.
  int32_t host = -1;
  /// If its sizes vary: its shape from the model's sizes, and a bit for each that it has.
  void (*measure)(const int64_t *sizes, int64_t *outShape) = nullptr;
  uint64_t sizeBits = 0;
};

/// A weight that has no storage. Whatever gives it a value gives that to two bindings, quantized.
struct QuantizedWeight {
  Binding source;
  uint32_t codes;
  uint32_t scales;
  bool transposed; ///< Whether their rows are its columns.
};

/// A name or alias of a binding.
struct Name {
  const char *text;
  uint32_t binding;
};

/// Where an argument of a launch lies.
struct Address {
  static constexpr int32_t arena = -1;
  static constexpr int32_t sizes = -2;  ///< The model's table of them, on the host.
  static constexpr int32_t number = -3; ///< The offset itself is the argument.
  static constexpr int32_t mover = -4;  ///< What makes the model's transfers.
  int32_t base;                         ///< A binding, or one of those.
  uint64_t offset;
};

/// What the profiler says about a launch. Texts that are unknown are empty.
struct Site {
  const char *kernel;
  const char *shapes;
  int64_t flops;
  int64_t bytes; ///< That it reads and writes, each counted once.
  const char *module;
  const char *source;
  const char *phase;
};

/// What a launch writes, and so what it means to stop it halfway.
enum class Writes : uint8_t {
  State,    ///< What outlasts a run.
  Operands, ///< The place of something that it reads, so it cannot be made twice.
  Fresh,
};

struct Launch {
  Kernel kernel;
  uint32_t argumentCount;
  Writes writes = Writes::State;
  /// Whether all that it does on a CPU is one list of tasks, so that it can pause between two.
  bool isOneJob = false;
  uint32_t site = UINT32_MAX;
  bool varies = false;
};

/// How to tell the user that a launch rejected an index. Texts that are unknown are empty.
struct Check {
  uint32_t launch;
  const char *source;
  const char *module;
  const char *tensor; ///< The binding that holds the indices, unless they are computed.
  Table<int64_t> shape;
  const char *message = ""; ///< What a failure means, if not an index out of range.
  bool varies = false;      ///< Whether `shape` holds only bounds.
};

struct Entry {
  berth_entry_info info;
  Table<Launch> launches;
  Table<Address> arguments; ///< Of all launches, one after another.
  Table<Check> checks;
  Table<uint32_t> reads; ///< The bindings that need a value beforehand, in order.
  Table<uint32_t> writes;
  /// If it is data-parallel: for each bucket, the count of launches that complete it. Ascending.
  Table<uint32_t> bucketsReady = {};
};

/// Accumulators that follow each other among the bindings, and so in the block.
struct Bucket {
  uint32_t first;
  uint32_t last;
};

struct Accumulation {
  int64_t calls = 0; ///< For each update; 0 if training entries update by themselves.
  bool isDataParallel = false;
  uint32_t update = 0; ///< The entry.
  Table<Bucket> buckets = {};
};

} // namespace berth::runtime

struct berth_program { // NOLINT(readability-identifier-naming): named by the C API.
  berth_target target;
  const berth::runtime::Backend *backend;
  int threads;
  bool allowsTf32 = false;
  uint64_t instructions = 0; ///< What the kernels need of the CPU; see Instructions.h.
  size_t alignment;
  size_t arenaBytes;
  berth::runtime::Table<berth::runtime::Binding> bindings;
  berth::runtime::Table<berth::runtime::Name> names; ///< Sorted bytewise.
  berth::runtime::Table<berth::runtime::Entry> entries;
  berth::runtime::Table<berth::runtime::Site> sites = {};
  berth::runtime::Accumulation accumulation = {};
  berth::runtime::Table<berth::runtime::QuantizedWeight> quantizedWeights = {};
  const char *optimizer = "none"; ///< As `--optimizer` names it.
  berth::runtime::Table<berth_size_info> sizes = {};
  const char *layouts = "[]";               ///< The model's `graph.layouts`, as JSON.
  berth_space offload = BERTH_SPACE_DEVICE; ///< Where tensors wait, if any do.
  const char *offloadFolder = "";
  size_t spillBytes = 0;    ///< Of the arena that is away.
  size_t transferSlots = 0; ///< The most that are under way at once.
  int shards = 1;

  /// The block is the arena, then each binding that has room in it, then the parts of those that
  /// ranks share.
  size_t blockBytes(berth_roles externalRoles) const;
  /// What a binding takes of the block, rounded up.
  size_t roomOf(const berth::runtime::Binding &binding, berth_roles externalRoles) const;
  size_t roundUp(size_t bytes) const { return (bytes + alignment - 1) / alignment * alignment; }
};
