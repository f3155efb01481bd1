// MemoryReport: what a plan's bytes are for. docs/reference/driver.md defines each field.

#pragma once

#include "dialects/Origin.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"

#include "mlir/IR/BuiltinOps.h"
#include "llvm/Support/JSON.h"

#include <array>
#include <string>
#include <vector>

namespace berth::report {

/// Kinds up to `Input` are persistent.
enum class MemoryKind : uint8_t {
  Frozen,
  Quantized,
  Trainable,
  Buffer,
  Optimizer,
  Accumulator,
  Input,
  Output,
  Gradient,
  Saved,
  Fetched,
  Temporary,
  Workspace,
  Padding,
};
inline constexpr size_t memoryKindCount = static_cast<size_t>(MemoryKind::Padding) + 1;

/// Its key in JSON, and its label for people.
llvm::StringRef keyOf(MemoryKind kind);
llvm::StringRef labelOf(MemoryKind kind);

struct TensorReport {
  int64_t bytes = 0;
  MemoryKind kind = MemoryKind::Temporary;
  std::string name; ///< Only tensors outside the arena have one.
  std::string type;
  Origin origin;
  std::string op = {}; ///< "gelu", "backward of gelu"; for tensors in the arena.
  plan::Space space = plan::Space::device;
};

/// The first launch at which the most bytes of the arena are live.
struct PeakReport {
  int64_t liveBytes = 0;
  int64_t launch = 0;
  bool inBackward = false;
  Origin origin;
  std::vector<TensorReport> tensors; ///< Those in the arena, largest first.
};

struct LoopReport {
  int64_t pieces = 0;
  Origin origin;
  /// Whether it takes fewer and longer pieces where other sizes are below their bounds.
  bool stretches = false;
};

struct EntryReport {
  std::string name;
  plan::EntryKind kind = plan::EntryKind::train;
  std::vector<TensorReport> inputs;
  /// The parameters and inputs that it gives a gradient, and the model's buffers that it changes.
  std::vector<std::string> gradientsOf;
  std::vector<std::string> changedBuffers;
  int64_t arenaBytes = 0;
  /// With their padding: the persistent bindings, and the others that this entry uses.
  int64_t bindingBytes = 0;
  int64_t savedBytes = 0;
  int64_t spillBytes = 0; ///< Of its arena that is away.
  /// What it moves between the device and other spaces.
  int64_t fetchedBytes = 0;
  int64_t storedBytes = 0;
  int64_t flops = 0;
  int64_t redoneFlops = 0;
  int64_t skippableFlops = 0; ///< On rows that a mask selects; the others are not computed.
  double extraFlops = 0;
  int64_t launches = 0;
  int64_t graphNodes = 0; ///< About how many kernels they start on a GPU.
  int64_t redoneLaunches = 0;
  double seconds = 0;            ///< As the cost model rates it.
  std::vector<LoopReport> loops; ///< Outer loops come before those inside them.
  PeakReport peak;
};

/// How gradients are summed before an update.
struct AccumulationReport {
  int64_t calls = 1;
  bool isDataParallel = false;
  int64_t buckets = 0;
};

/// The passes that change what is saved for backward, in their order.
enum class SavingPass : uint8_t {
  None,
  Simplify,
  PushSlices,
  Differentiate,
  PruneFrozen,
  PruneSaved,
  PackBooleans,
  FormKernels,
  Stream,
  Rematerialize,
};

/// What is left after a pass.
struct Saving {
  SavingPass pass = SavingPass::None;
  int64_t savedBytes = 0;
  /// The most that is live in the arena at once, which is known once there are kernels.
  std::optional<int64_t> peakBytes = {};
};

struct MemoryReport {
  static constexpr int version = 1;

  Target target;
  Precision precision = Precision::F32; ///< Of the products.
  std::vector<TensorReport> bindings;   ///< Largest first; one for each place.
  int64_t bindingBytes = 0;             ///< With their padding.
  int64_t persistentBytes = 0;
  /// Those that are offloaded, or of which `bindings` has only this rank's part; whole.
  std::vector<TensorReport> away;
  Shape sizes;                      ///< That callers set.
  std::vector<EntryReport> entries; ///< Never empty.
  std::optional<AccumulationReport> accumulation;
  std::vector<Saving> savings; ///< For the main entry.

  /// The first training entry, or else the first entry.
  const EntryReport &mainEntry() const;
  /// The memory of all entries, and the work of the main one: for a forward, its backward's too.
  EntryReport mainStep() const;
  /// The entry that sets the size of the arena.
  const EntryReport &largestEntry() const;
  int64_t totalBytes() const { return bindingBytes + largestEntry().arenaBytes; }
  int64_t stepBytes() const { return totalBytes() - persistentBytes; }
  int64_t spillBytes() const;
  /// In the host's memory or in files. The device means that nothing is offloaded.
  plan::Space offloadSpace() const;
  int64_t offloadedBytes() const;
  /// What a GPU needs of the host's memory to reach what is offloaded.
  int64_t stagingBytes() const;
  int64_t awayBytes(plan::Space space) const;
  /// Of a step, which includes its update.
  int64_t transferBytes() const;
  /// At the peak of the largest entry; they add up to `totalBytes`.
  std::array<int64_t, memoryKindCount> bytesByKind() const;
};

/// `module` is a verified plan with at least one entry.
MemoryReport measureMemory(mlir::ModuleOp module, const Target &target);

/// A result or the workspace of a launch, in the arena or in a saved block.
struct StoredTensor {
  plan::LaunchOp launch;
  mlir::Value value;   ///< Null for a workspace.
  plan::AllocOp alloc; ///< Null in a saved block.
  MemoryKind kind = MemoryKind::Temporary;
  /// The launches that make it, and that read it last.
  int64_t first = 0;
  int64_t last = 0;
  bool inBackward = false;

  int64_t bytes() const { return alloc ? plan::AllocOp(alloc).getBytes() : bytesOf(value); }
  mlir::Location location() const { return value ? locationOf(value) : launch->getLoc(); }
};

/// Those on the device, in the order in which they are made. A result that replaces an operand has
/// the same `alloc`.
std::vector<StoredTensor> listStoredTensors(plan::EntryOp entry);

llvm::json::Value toJSON(const MemoryReport &report);

/// One screen of text.
void printReport(const MemoryReport &report, llvm::raw_ostream &out);

/// The part of that text which says what the bytes are.
void printContents(const MemoryReport &report, llvm::raw_ostream &out);

} // namespace berth::report
