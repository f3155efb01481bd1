// Measures a plan. No size is estimated: every one is read from its allocations and kernels.

#include "compiler/report/MemoryReport.h"

#include "compiler/Sizes.h"
#include "compiler/report/Provenance.h"
#include "compiler/report/Wording.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/kernels/Places.h"
#include "passes/quantize/WeightView.h"
#include "passes/schedule/CostModel.h"
#include "passes/schedule/Transfers.h"

#include "llvm/ADT/SetOperations.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

using namespace mlir;

namespace berth::report {
namespace {

MemoryKind kindOf(plan::BindingOp binding) {
  switch (binding.getRole()) {
  case plan::Role::frozen:
    return binding->hasAttr(quantize::quantizedAttribute) ? MemoryKind::Quantized
                                                          : MemoryKind::Frozen;
  case plan::Role::trainable:
    return MemoryKind::Trainable;
  case plan::Role::buffer:
  case plan::Role::constant:
    return MemoryKind::Buffer;
  case plan::Role::optimizer:
  case plan::Role::hyperparameter:
    return MemoryKind::Optimizer;
  case plan::Role::accumulator:
    return MemoryKind::Accumulator;
  case plan::Role::input:
    return MemoryKind::Input;
  case plan::Role::output:
    return MemoryKind::Output;
  case plan::Role::gradient:
    return MemoryKind::Gradient;
  case plan::Role::saved:
    return MemoryKind::Saved;
  }
  llvm_unreachable("unknown role");
}

void sortLargestFirst(std::vector<TensorReport> &tensors) {
  llvm::sort(tensors, [](const TensorReport &a, const TensorReport &b) {
    return std::tie(b.bytes, a.kind, a.name, a.origin.module, a.origin.source, a.type, a.op) <
           std::tie(a.bytes, b.kind, b.name, b.origin.module, b.origin.source, b.type, b.op);
  });
}

DenseSet<StringAttr> takenOnlyByBackward(ModuleOp module) {
  DenseSet<StringAttr> ofBackward;
  DenseSet<StringAttr> ofOthers;
  for (auto entry : module.getOps<plan::EntryOp>())
    (entry.getKind() == plan::EntryKind::backward ? ofBackward : ofOthers)
        .insert_range(entry.getInputNames());
  return llvm::set_difference(ofBackward, ofOthers);
}

llvm::StringSet<> bindingsUsedBy(plan::EntryOp entry) {
  llvm::StringSet<> names;
  for (StringAttr name : entry.getInputNames())
    names.insert(name);
  for (auto read : entry.getOps<plan::ReadOp>())
    names.insert(read.getBinding());
  for (auto write : entry.getOps<plan::WriteOp>())
    names.insert(write.getBinding());
  return names;
}

void listChanges(plan::EntryOp entry, const SymbolTable &symbols, EntryReport &report) {
  llvm::SetVector<StringRef> written;
  for (auto write : entry.getOps<plan::WriteOp>())
    written.insert(write.getBinding());
  for (StringRef name : written) {
    auto binding = symbols.lookup<plan::BindingOp>(name);
    if (binding.getRole() == plan::Role::buffer && !binding.getSlot())
      report.changedBuffers.push_back(name.str());
    else if (binding.getRole() == plan::Role::trainable)
      report.gradientsOf.push_back(name.str());
    else if (StringAttr owner = binding.getOwnerAttr();
             owner && binding.getRole() != plan::Role::optimizer)
      report.gradientsOf.push_back(owner.str());
  }
}

class EntryMeter {
public:
  EntryMeter(plan::EntryOp entry, const SymbolTable &symbols) : entry(entry), symbols(symbols) {
    if (entry.getKind() == plan::EntryKind::backward)
      boundary = 0;
    for (Operation &op : entry.front()) {
      if (auto launch = dyn_cast<plan::LaunchOp>(op))
        launches.push_back(launch);
      else if (isa<plan::BoundaryOp>(op))
        boundary = std::ssize(launches);
    }
  }

  EntryReport measure() {
    EntryReport report;
    report.name = entry.getName();
    report.kind = entry.getKind();
    report.arenaBytes = arenaBytes(entry);
    report.savedBytes = savedBytes();
    report.spillBytes = entry.getSpillBytes();
    report.launches = std::ssize(launches);
    countWork(report);
    listChanges(entry, symbols, report);
    if (auto seconds = entry.getSecondsAttr())
      report.seconds = seconds.getValueAsDouble();
    if (auto loops = entry.getLoopsAttr())
      for (auto loop : loops.getAsRange<ArrayAttr>())
        report.loops.push_back({cast<IntegerAttr>(loop[0]).getInt(),
                                describe(cast<LocationAttr>(loop[1])),
                                cast<BoolAttr>(loop[2]).getValue()});
    if (!launches.empty())
      report.peak = findPeak();
    return report;
  }

  std::vector<StoredTensor> listStored() const {
    DenseMap<Value, int64_t> lastReaders;
    for (auto [index, launch] : llvm::enumerate(launches))
      for (Value operand : launch->getOperands())
        lastReaders[operand] = static_cast<int64_t>(index);

    std::vector<StoredTensor> tensors;
    for (int64_t now = 0; now < std::ssize(launches); ++now) {
      plan::LaunchOp launch = launches[now];
      for (auto [buffer, result] : llvm::zip_equal(launch.getDestinations(), launch.getResults())) {
        int64_t last = lastReaders.lookup_or(result, now);
        auto alloc = buffer.getDefiningOp<plan::AllocOp>();
        if (alloc && !alloc.getAway())
          tensors.push_back(
              {launch, result, alloc, kindInArena(result, now, last), now, last, isBackward(now)});
        else if (!alloc && isSavedBlock(buffer))
          tensors.push_back({launch, result, {}, MemoryKind::Saved, now, last, false});
      }
      if (Value workspace = launch.getWorkspace())
        tensors.push_back({launch, Value(), workspace.getDefiningOp<plan::AllocOp>(),
                           MemoryKind::Workspace, now, now, isBackward(now)});
    }
    return tensors;
  }

private:
  static int64_t begin(plan::AllocOp alloc) { return alloc.getLiveAttr()[0]; }
  static int64_t end(plan::AllocOp alloc) { return alloc.getLiveAttr()[1]; }
  bool isAfterBoundary(int64_t launch) const { return boundary && launch >= *boundary; }
  bool isBackward(int64_t launch) const {
    return isAfterBoundary(launch) && !launches[launch]->hasAttr(plan::forwardAttribute);
  }

  bool isSavedBlock(Value buffer) const {
    StringRef name = buffer.getDefiningOp<plan::BoundOp>().getBinding();
    return symbols.lookup<plan::BindingOp>(name).getRole() == plan::Role::saved;
  }

  MemoryKind kindInArena(Value result, int64_t first, int64_t last) const {
    if (plan::LaunchOp launch = launches[first];
        transferOf(launch, symbols) && bindingMovedBy(launch))
      return MemoryKind::Fetched;
    if (const Provenance *provenance = provenanceOf(result); provenance && provenance->isGradient())
      return MemoryKind::Gradient;
    return !isBackward(first) && isBackward(last) ? MemoryKind::Saved : MemoryKind::Temporary;
  }

  int64_t savedBytes() {
    int64_t bytes = 0;
    for (auto alloc : entry.getOps<plan::AllocOp>())
      if (!isAfterBoundary(begin(alloc)) && isAfterBoundary(end(alloc) - 1))
        bytes += alloc.getBytes();
    llvm::SetVector<plan::BindingOp> written;
    for (auto write : entry.getOps<plan::WriteOp>())
      written.insert(symbols.lookup<plan::BindingOp>(write.getBinding()));
    for (plan::BindingOp binding : written)
      if (binding.getRole() == plan::Role::saved)
        bytes += bytesOf(binding.getType());
    return bytes;
  }

  void countWork(EntryReport &report) {
    int64_t forward = 0;
    for (auto [index, launch] : llvm::enumerate(launches)) {
      Operation *kernel = symbols.lookup(launch.getKernel());
      auto routine = dyn_cast<plan::RoutineOp>(kernel);
      report.graphNodes += routine ? routine.getNodes() : 1;
      int64_t flops = cast<plan::KernelOpInterface>(kernel).getFlops();
      report.flops += flops;
      if (auto transfer = dyn_cast<plan::TransferOp>(kernel)) {
        (transfer.getMotion() == plan::Motion::fetch ? report.fetchedBytes : report.storedBytes) +=
            transfer.getLocal() ? 0 : schedule::bytesMovedBy(transfer);
      } else if (launch->hasAttr(plan::redoneAttribute)) {
        report.redoneFlops += flops;
        ++report.redoneLaunches;
      } else if (!isBackward(static_cast<int64_t>(index))) {
        forward += flops;
      }
    }
    report.extraFlops = fractionOf(report.redoneFlops, forward);
  }

  PeakReport findPeak() {
    std::vector<int64_t> live = liveBytes(entry);
    PeakReport peak;
    peak.launch = llvm::max_element(live) - live.begin();
    peak.liveBytes = live[peak.launch];
    peak.inBackward = isBackward(peak.launch);
    peak.origin = describe(launches[peak.launch].getLoc());
    peak.tensors = tensorsAt(peak.launch);
    return peak;
  }

  /// Results may replace operands in place, so a buffer is named for the latest that it received.
  std::vector<TensorReport> tensorsAt(int64_t now) {
    DenseMap<Operation *, StoredTensor> contents;
    for (StoredTensor &tensor : listStored())
      if (tensor.alloc && tensor.first <= now && now < end(tensor.alloc))
        contents[tensor.alloc] = tensor;

    std::vector<TensorReport> tensors;
    for (const StoredTensor &tensor : llvm::make_second_range(contents)) {
      const Provenance *provenance = provenanceOf(tensor.location());
      tensors.push_back({.bytes = tensor.bytes(),
                         .kind = tensor.kind,
                         .name = tensor.kind == MemoryKind::Fetched
                                     ? bindingMovedBy(tensor.launch).getValue().str()
                                     : "",
                         .type = tensor.value ? typeText(tensor.value.getType()) : "",
                         .origin = describe(tensor.location()),
                         .op = provenance ? titleOf(*provenance) : ""});
    }
    sortLargestFirst(tensors);
    return tensors;
  }

  plan::EntryOp entry;
  const SymbolTable &symbols;
  std::vector<plan::LaunchOp> launches;
  std::optional<int64_t> boundary; ///< The number of launches before it.
};

} // namespace

const EntryReport &MemoryReport::mainEntry() const {
  auto found =
      llvm::find_if(entries, [](const EntryReport &e) { return e.kind == plan::EntryKind::train; });
  return found == entries.end() ? entries.front() : *found;
}

EntryReport MemoryReport::mainStep() const {
  const EntryReport &first = mainEntry();
  const EntryReport *next = &first + 1;
  EntryReport step = first;
  step.arenaBytes = largestEntry().arenaBytes;
  step.bindingBytes = bindingBytes;
  if (next != entries.data() + entries.size() && next->kind == plan::EntryKind::backward) {
    step.flops += next->flops;
    step.skippableFlops += next->skippableFlops;
    step.fetchedBytes += next->fetchedBytes;
    step.storedBytes += next->storedBytes;
    step.launches += next->launches;
    step.graphNodes += next->graphNodes;
    step.redoneLaunches += next->redoneLaunches;
    step.seconds += next->seconds;
    step.redoneFlops += next->redoneFlops;
    step.extraFlops = fractionOf(step.redoneFlops, first.flops - first.redoneFlops);
  }
  return step;
}

const EntryReport &MemoryReport::largestEntry() const {
  return *llvm::max_element(entries, [](const EntryReport &a, const EntryReport &b) {
    return a.arenaBytes < b.arenaBytes;
  });
}

int64_t MemoryReport::spillBytes() const {
  return std::ranges::max(entries, {}, &EntryReport::spillBytes).spillBytes;
}

plan::Space MemoryReport::offloadSpace() const {
  return offloadedBytes() > 0 ? schedule::spaceOf(target.offload) : plan::Space::device;
}

int64_t MemoryReport::awayBytes(plan::Space space) const {
  int64_t bytes = 0;
  for (const TensorReport &tensor : away)
    bytes += tensor.space == space ? tensor.bytes : 0;
  return bytes;
}

int64_t MemoryReport::offloadedBytes() const {
  return awayBytes(plan::Space::host) + awayBytes(plan::Space::file) + spillBytes();
}

int64_t MemoryReport::stagingBytes() const {
  return target.kind == TargetKind::Cuda && offloadedBytes() > 0 ? runtime::stagingBytes : 0;
}

int64_t MemoryReport::transferBytes() const {
  auto movedBy = [](const EntryReport &entry) { return entry.fetchedBytes + entry.storedBytes; };
  int64_t bytes = movedBy(mainStep());
  for (const EntryReport &entry : entries)
    if (entry.kind == plan::EntryKind::update && accumulation)
      bytes += movedBy(entry) / accumulation->calls;
  return bytes;
}

std::array<int64_t, memoryKindCount> MemoryReport::bytesByKind() const {
  std::array<int64_t, memoryKindCount> bytes = {};
  for (const TensorReport &tensor :
       llvm::concat<const TensorReport>(bindings, largestEntry().peak.tensors))
    bytes[static_cast<size_t>(tensor.kind)] += tensor.bytes;
  bytes[static_cast<size_t>(MemoryKind::Padding)] =
      totalBytes() - std::reduce(bytes.begin(), bytes.end());
  return bytes;
}

/// What was asked for, unless the model itself has most of its products in 16 bits.
static Precision precisionOf(ModuleOp module, const Target &target) {
  std::map<Precision, int64_t> flops;
  for (auto routine : module.getOps<plan::RoutineOp>())
    if (routine.getFlops() > 0)
      flops[schedule::precisionOf(routine)] += routine.getFlops();
  for (Precision half : {Precision::Bf16, Precision::F16})
    if (2 * flops[half] > llvm::sum_of(llvm::make_second_range(flops)))
      return half;
  bool lacksTf32 = target.precision == Precision::Tf32 && target.kind != TargetKind::Cuda;
  return lacksTf32 ? Precision::F32 : target.precision;
}

std::vector<StoredTensor> listStoredTensors(plan::EntryOp entry) {
  SymbolTable symbols(entry->getParentOp());
  return EntryMeter(entry, symbols).listStored();
}

MemoryReport measureMemory(ModuleOp module, const Target &target) {
  MemoryReport report;
  report.target = target;
  report.sizes.assign(plan::givenSizes(module));
  report.precision = precisionOf(module, target);
  auto padded = [&](const TensorReport &tensor) {
    return static_cast<int64_t>(llvm::alignTo(tensor.bytes, target.alignment()));
  };
  DenseSet<StringAttr> late = takenOnlyByBackward(module);
  kernels::Places places(module);
  llvm::StringMap<TensorReport> byName;
  int64_t paddedPersistentBytes = 0;
  for (auto binding : module.getOps<plan::BindingOp>()) {
    TensorReport tensor = {.bytes = bytesOf(binding.getType()),
                           .kind = kindOf(binding),
                           .name = binding.getSymName().str(),
                           .type = typeText(binding.getType()),
                           .origin = describe(binding.getLoc())};
    // A cotangent is given like an input, but lasts no longer than a step.
    if (tensor.kind == MemoryKind::Input && late.contains(binding.getSymNameAttr()))
      tensor.kind = MemoryKind::Gradient;
    if (binding.isAway()) {
      tensor.space = binding.getSpace();
      report.away.push_back(tensor);
      tensor.bytes = deviceBytesOf(binding, target.shards, /*alignment=*/1);
    }
    byName[tensor.name] = tensor;
    if (!places.isHost(binding) || (binding.isAway() && tensor.bytes == 0))
      continue;
    report.bindingBytes += padded(tensor);
    if (tensor.kind <= MemoryKind::Input) {
      report.persistentBytes += tensor.bytes;
      paddedPersistentBytes += padded(tensor);
    }
    report.bindings.push_back(std::move(tensor));
  }
  sortLargestFirst(report.bindings);
  sortLargestFirst(report.away);

  if (plan::EntryOp update = updateEntry(module)) {
    plan::AccumulationAttr sums = update.getAccumulationAttr();
    report.accumulation = {sums.getCalls(), sums.getDataParallel(), std::ssize(sums.getBuckets())};
  }

  SymbolTable symbols(module);
  for (auto entry : module.getOps<plan::EntryOp>()) {
    EntryReport &measured = report.entries.emplace_back(EntryMeter(entry, symbols).measure());
    measured.bindingBytes = paddedPersistentBytes;
    for (auto launch : entry.getOps<plan::LaunchOp>())
      if (auto kernel = symbols.lookup<plan::KernelOpInterface>(launch.getKernel());
          !plan::countsOf(kernel).empty())
        measured.skippableFlops += kernel.getFlops();
    llvm::StringSet<> used = bindingsUsedBy(entry);
    for (StringRef name : used.keys())
      if (const TensorReport &tensor = byName.at(name); tensor.kind > MemoryKind::Input)
        measured.bindingBytes += padded(tensor);
    if (measured.kind != plan::EntryKind::backward)
      for (StringAttr name : entry.getInputNames())
        measured.inputs.push_back(byName.at(name));
  }
  return report;
}

} // namespace berth::report
