// Prints a MemoryReport, as JSON for programs and as text for people.

#include "compiler/Sizes.h"
#include "compiler/report/MemoryReport.h"
#include "compiler/report/Wording.h"

#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace json = llvm::json;
using llvm::formatv;

namespace berth::report {
namespace {

const char *precisionName(Precision precision) {
  return std::array{"f32", "tf32", "bf16", "f16"}[static_cast<size_t>(precision)];
}

struct KindNames {
  const char *key;
  const char *label;
};

constexpr std::array<KindNames, memoryKindCount> kindNames = {{
    {"frozen", "frozen weights"},
    {"quantized", "quantized frozen weights"},
    {"trainable", "trainable weights"},
    {"buffer", "buffers and constants"},
    {"optimizer", "optimizer state"},
    {"accumulator", "gradients summed for the update"},
    {"input", "inputs"},
    {"output", "outputs"},
    {"gradient", "gradients"},
    {"saved", "activations saved for backward"},
    {"fetched", "copies of state that is away"},
    {"temporary", "temporaries"},
    {"workspace", "kernel workspace"},
    {"padding", "padding and gaps"},
}};

/// For each `SavingPass`.
constexpr KindNames passNames[] = {
    {"none", "keeping every activation"},
    {"simplify", "simplifying the graph"},
    {"push-slices", "computing only the rows that are used"},
    {"differentiate", "saving only what derivatives read"},
    {"prune-frozen", "no gradients for frozen weights"},
    {"prune-saved", "redoing cheap elementwise work"},
    {"pack-booleans", "one bit for each boolean"},
    {"form-kernels", "fusing kernels"},
    {"stream", "running in pieces"},
    {"rematerialize", "recomputing and reordering"},
};

json::Array savingsJSON(const MemoryReport &report) {
  json::Array savings;
  for (const Saving &saving : report.savings)
    savings.push_back(json::Object{{"pass", passNames[static_cast<size_t>(saving.pass)].key},
                                   {"saved_bytes", saving.savedBytes},
                                   {"peak_bytes", saving.peakBytes}});
  return savings;
}

bool isForGpu(const MemoryReport &report) { return report.target.kind == TargetKind::Cuda; }

json::Object entryJSON(const MemoryReport &report, const EntryReport &entry) {
  int64_t totalBytes = entry.bindingBytes + entry.arenaBytes;
  return json::Object{{"persistent_bytes", report.persistentBytes},
                      {"step_bytes", totalBytes - report.persistentBytes},
                      {"total_bytes", totalBytes},
                      {"saved_bytes", entry.savedBytes},
                      {"transfer_bytes", entry.fetchedBytes + entry.storedBytes},
                      {"flops", entry.flops},
                      {"skippable_flops", entry.skippableFlops},
                      {"extra_flops", entry.extraFlops},
                      {"arena_bytes", entry.arenaBytes},
                      {"launches", entry.launches},
                      {"graph_nodes", isForGpu(report) ? entry.graphNodes : 0},
                      {"redone_launches", entry.redoneLaunches},
                      {"estimated_seconds", entry.seconds}};
}

json::Array inputsJSON(const EntryReport &entry) {
  json::Array inputs;
  for (const TensorReport &input : entry.inputs)
    inputs.push_back(json::Object{{"name", unicode(input.name)}, {"type", input.type}});
  return inputs;
}

json::Array loopsJSON(const EntryReport &entry) {
  json::Array loops;
  for (const LoopReport &loop : entry.loops)
    loops.push_back(json::Object{{"pieces", loop.pieces},
                                 {"stretches", loop.stretches},
                                 {"module", unicode(loop.origin.module)},
                                 {"source", unicode(loop.origin.source)}});
  return loops;
}

json::Object peakJSON(const EntryReport &entry) {
  constexpr size_t listed = 20;
  json::Array largest;
  for (const TensorReport &tensor : llvm::ArrayRef(entry.peak.tensors).take_front(listed))
    largest.push_back(json::Object{{"bytes", tensor.bytes},
                                   {"kind", keyOf(tensor.kind)},
                                   {"type", tensor.type},
                                   {"op", unicode(tensor.op)},
                                   {"module", unicode(tensor.origin.module)},
                                   {"source", unicode(tensor.origin.source)}});
  return json::Object{{"live_bytes", entry.peak.liveBytes},
                      {"launch", entry.peak.launch},
                      {"module", unicode(entry.peak.origin.module)},
                      {"source", unicode(entry.peak.origin.source)},
                      {"largest", std::move(largest)}};
}

void printKinds(const MemoryReport &report, llvm::raw_ostream &out) {
  std::array<int64_t, memoryKindCount> bytes = report.bytesByKind();
  auto printGroup = [&](const char *title, int64_t total, MemoryKind first, MemoryKind last) {
    out << formatv("{0,11}  {1}\n", formatSize(total), title);
    for (auto kind = static_cast<size_t>(first); kind <= static_cast<size_t>(last); ++kind)
      if (bytes[kind] > 0)
        out << formatv("{0,11}    {1,-32}{2,6:p1}\n", formatSize(bytes[kind]),
                       kindNames[kind].label, fractionOf(bytes[kind], report.totalBytes()));
  };
  printGroup("persistent", report.persistentBytes, MemoryKind::Frozen, MemoryKind::Input);
  printGroup("step, at its peak", report.stepBytes(), MemoryKind::Output, MemoryKind::Padding);
}

json::Object spacesJSON(const MemoryReport &report) {
  auto offloaded = [&](plan::Space space) {
    return space == report.offloadSpace() ? report.offloadedBytes() : 0;
  };
  return json::Object{{"device", report.totalBytes()},
                      {"host", offloaded(plan::Space::host) + report.stagingBytes()},
                      {"file", offloaded(plan::Space::file)},
                      {"ranks", report.awayBytes(plan::Space::ranks)}};
}

void printSpace(const MemoryReport &report, plan::Space space, llvm::raw_ostream &out) {
  bool isShared = space == plan::Space::ranks;
  int64_t total = isShared ? report.awayBytes(space) : report.offloadedBytes();
  if (total == 0)
    return;
  std::array<int64_t, memoryKindCount> bytes = {};
  for (const TensorReport &tensor : report.away)
    bytes[static_cast<size_t>(tensor.kind)] += tensor.space == space ? tensor.bytes : 0;
  out << formatv("\n{0,11}  {1}\n", formatSize(total),
                 isShared ? formatv("divided between {0} ranks, whose own part counts above",
                                    report.target.shards)
                                .str()
                 : space == plan::Space::host ? "offloaded to the host's memory"
                                              : "offloaded to files");
  auto printRow = [&](int64_t own, const char *label) {
    if (own > 0)
      out << formatv("{0,11}    {1,-32}{2,6:p1}\n", formatSize(own), label, fractionOf(own, total));
  };
  for (auto [names, own] : llvm::zip_equal(kindNames, bytes))
    printRow(own, names.label);
  printRow(isShared ? 0 : report.spillBytes(), "tensors of the step");
}

/// The like tensors of a model's layers.
struct TensorGroup {
  TensorReport each;
  int64_t count = 0;

  int64_t bytes() const { return count * each.bytes; }
};

std::vector<TensorGroup> groupAlike(llvm::ArrayRef<TensorReport> tensors) {
  std::vector<TensorGroup> groups;
  std::map<std::string, size_t> places;
  for (TensorReport tensor : tensors) {
    if (!tensor.name.empty())
      tensor.origin = {tensor.name, ""};
    std::string key = formatv("{0}\n{1}\n{2}\n{3}\n{4}\n{5}", keyOf(tensor.kind), tensor.bytes,
                              tensor.type, withoutNumbers(tensor.op),
                              withoutNumbers(tensor.origin.module), tensor.origin.source);
    auto [place, fresh] = places.try_emplace(key, groups.size());
    TensorGroup &group = fresh ? groups.emplace_back(TensorGroup{tensor}) : groups[place->second];
    group.each.op = commonName(group.each.op, tensor.op);
    group.each.origin.module = commonName(group.each.origin.module, tensor.origin.module);
    ++group.count;
  }
  std::ranges::sort(groups, std::greater(), [](const TensorGroup &group) {
    return std::tuple(group.bytes(), group.each.origin.module, group.each.origin.source,
                      group.each.op, group.each.type, group.each.kind);
  });
  return groups;
}

void printLargest(llvm::ArrayRef<TensorReport> tensors, size_t listed, llvm::raw_ostream &out) {
  int64_t restBytes = 0;
  int64_t restCount = 0;
  for (auto [number, group] : llvm::enumerate(groupAlike(tensors))) {
    if (number >= listed) {
      restBytes += group.bytes();
      restCount += group.count;
      continue;
    }
    const TensorReport &tensor = group.each;
    std::string type = (group.count > 1 ? std::to_string(group.count) + " x " : "") + tensor.type;
    // A gradient's title has its module in it.
    bool isNamed = tensor.kind == MemoryKind::Gradient && !tensor.op.empty();
    out << formatv("{0,11}  {1,-9}  {2,-24} {3}\n", formatSize(group.bytes()), keyOf(tensor.kind),
                   type, titleAndPlace(tensor.op, isNamed ? Origin() : tensor.origin));
  }
  if (restCount > 0)
    out << formatv("{0,11}  in {1:n} more\n", formatSize(restBytes), restCount);
}

bool differsNoticeably(int64_t before, int64_t after) {
  return 200 * std::abs(before - after) > before;
}

/// Leaves out each pass that changed next to nothing.
void printSavings(const MemoryReport &report, llvm::raw_ostream &out) {
  if (report.savings.empty())
    return;
  out << formatv("{0,-41}{1,24}{2,15}\n", "What each pass saved:", "saved for backward",
                 report.savings.back().peakBytes ? "live at most" : "");
  Saving shown;
  const Saving &last = report.savings.back();
  for (Saving saving : report.savings) {
    // The search only estimates, so the last row to be shown takes the finished plan's figures.
    if (saving.peakBytes && last.peakBytes &&
        !differsNoticeably(*saving.peakBytes, *last.peakBytes) &&
        !differsNoticeably(saving.savedBytes, last.savedBytes))
      saving = {saving.pass, last.savedBytes, last.peakBytes};
    bool isFirst = saving.pass == SavingPass::None;
    bool savesMore = !isFirst && differsNoticeably(shown.savedBytes, saving.savedBytes);
    bool lowersPeak =
        saving.peakBytes && differsNoticeably(shown.peakBytes.value_or(0), *saving.peakBytes);
    if (!isFirst && !savesMore && !lowersPeak)
      continue;
    int64_t gain = shown.savedBytes - saving.savedBytes;
    std::string line = formatv(
        "  {0,-39}{1,12}{2,12}{3,15}", passNames[static_cast<size_t>(saving.pass)].label,
        savesMore ? (gain > 0 ? "-" : "+") + formatSize(std::abs(gain)) : "",
        formatSize(saving.savedBytes), saving.peakBytes ? formatSize(*saving.peakBytes) : "");
    out << llvm::StringRef(line).rtrim() << "\n";
    shown = saving;
  }
  out << "\n";
}

void printAccumulation(const AccumulationReport &accumulation, llvm::raw_ostream &out) {
  out << "The update follows every "
      << (accumulation.calls == 1 ? "training call"
                                  : formatv("{0} training calls", accumulation.calls).str());
  if (accumulation.isDataParallel)
    out << formatv(", once the ranks have added up {0} buckets", accumulation.buckets);
  out << ".\n";
}

void printChangedBuffers(const EntryReport &entry, llvm::raw_ostream &out) {
  constexpr size_t listed = 6;
  llvm::ArrayRef<std::string> names = entry.changedBuffers;
  if (names.empty())
    return;
  std::string text =
      formatv("It changes {0}: {1}", countText(std::ssize(names), "buffer", "buffers"),
              llvm::join(llvm::map_range(names.take_front(listed), printable), ", "));
  printWrapped(text + (names.size() > listed ? ", and more." : "."), 2, out);
}

void printEntry(const EntryReport &entry, llvm::raw_ostream &out) {
  out << formatv("Entry '{0}': {1}, {2}, in an arena of {3} ({4:p1} lost to gaps)\n",
                 printable(entry.name), countText(entry.launches, "launch", "launches"),
                 flopsText(entry.flops), formatSize(entry.arenaBytes),
                 fractionOf(entry.arenaBytes - entry.peak.liveBytes, entry.arenaBytes));
  if (entry.redoneFlops > 0)
    out << formatv("  It recomputes {0} in {1}: {2:p1} more than it needs.\n",
                   flopsText(entry.redoneFlops),
                   countText(entry.redoneLaunches, "launch", "launches"),
                   fractionOf(entry.redoneFlops, entry.flops - entry.redoneFlops));
  else if (entry.redoneLaunches > 0)
    out << formatv("  It recomputes no matmul, convolution or attention; {0} cheaper work.\n",
                   countText(entry.redoneLaunches, "launch redoes", "launches redo"));
  if (entry.fetchedBytes + entry.storedBytes > 0)
    out << formatv("  It fetches {0} and stores {1}, and is rated at {2:f2} s with those.\n",
                   formatSize(entry.fetchedBytes), formatSize(entry.storedBytes), entry.seconds);
  if (entry.skippableFlops > 0)
    out << formatv("  It does {0:p1} of those FLOPs only for the rows that are read.\n",
                   fractionOf(entry.skippableFlops, entry.flops));
  constexpr size_t listed = 3;
  for (const LoopReport &loop : llvm::ArrayRef(entry.loops).take_front(listed)) {
    std::string place = placeText(loop.origin);
    out << formatv("  It runs {0} in {1} pieces{2}.\n",
                   place.empty() ? "most of its work" : "the work around " + place, loop.pieces,
                   loop.stretches ? ", or in fewer if its samples are short" : "");
  }
  if (entry.loops.size() > listed)
    out << formatv("  It has {0} more such loops.\n", entry.loops.size() - listed);
}

void printInputs(const EntryReport &entry, llvm::raw_ostream &out) {
  auto inputs = llvm::map_range(entry.inputs, [](const TensorReport &input) {
    return printable(input.name) + " " + input.type;
  });
  if (!inputs.empty())
    out << "  It takes " << llvm::join(inputs, ", ") << ".\n";
}

} // namespace

llvm::StringRef keyOf(MemoryKind kind) { return kindNames[static_cast<size_t>(kind)].key; }
llvm::StringRef labelOf(MemoryKind kind) { return kindNames[static_cast<size_t>(kind)].label; }

json::Value toJSON(const MemoryReport &report) {
  json::Array entries;
  for (const EntryReport &entry : report.entries) {
    json::Object object = entryJSON(report, entry);
    object["name"] = unicode(entry.name);
    object["kind"] = plan::stringifyEntryKind(entry.kind);
    object["inputs"] = inputsJSON(entry);
    object["gradients"] = json::Array(llvm::map_range(entry.gradientsOf, unicode));
    object["changed_buffers"] = json::Array(llvm::map_range(entry.changedBuffers, unicode));
    object["peak"] = peakJSON(entry);
    object["loops"] = loopsJSON(entry);
    entries.push_back(std::move(object));
  }
  json::Object kinds;
  for (auto [names, bytes] : llvm::zip_equal(kindNames, report.bytesByKind()))
    kinds[names.key] = bytes;

  json::Object object = entryJSON(report, report.mainStep());
  object["version"] = MemoryReport::version;
  object["target"] = nameOf(report.target.kind);
  if (isForGpu(report))
    object["gpu"] = report.target.gpu().name;
  object["threads"] = report.target.threads;
  object["precision"] = precisionName(report.precision);
  object["offloaded_bytes"] = report.offloadedBytes();
  object["transfer_bytes"] = report.transferBytes();
  object["spaces"] = spacesJSON(report);
  object["entry"] = unicode(report.mainEntry().name);
  if (report.accumulation) {
    object["accumulate"] = report.accumulation->calls;
    if (report.accumulation->isDataParallel)
      object["buckets"] = report.accumulation->buckets;
  }
  json::Array sizes;
  for (Size size : report.sizes)
    sizes.push_back(json::Object{
        {"name", size.name()}, {"lowest", size.lowest()}, {"highest", size.highest()}});
  object["sizes"] = std::move(sizes);
  object["kinds"] = std::move(kinds);
  object["entries"] = std::move(entries);
  object["savings"] = savingsJSON(report);
  std::string summary;
  llvm::raw_string_ostream text(summary);
  printReport(report, text);
  object["summary"] = unicode(summary);
  return object;
}

void printContents(const MemoryReport &report, llvm::raw_ostream &out) {
  printKinds(report, out);
  printSpace(report, report.offloadSpace(), out);
  printSpace(report, plan::Space::ranks, out);
  out << "\nThe largest tensors outside the arena:\n";
  printLargest(report.bindings, 3, out);
  const EntryReport &entry = report.largestEntry();
  if (entry.peak.tensors.empty())
    return;
  std::string place = placeText(entry.peak.origin);
  out << formatv("\nThe largest at the peak, in the {0} pass of '{1}'{2}:\n",
                 entry.peak.inBackward ? "backward" : "forward", printable(entry.name),
                 place.empty() ? "" : ", at " + place);
  printLargest(entry.peak.tensors, 6, out);
}

void printReport(const MemoryReport &report, llvm::raw_ostream &out) {
  std::string machine = "CUDA";
  if (report.target.kind == TargetKind::Cpu)
    machine =
        formatv("{0} CPU thread{1}", report.target.threads, report.target.threads == 1 ? "" : "s");
  machine += formatv(", with products in {0}", precisionName(report.precision));
  out << formatv("{0,11}  in all ({1:n} bytes), planned for {2}\n\n",
                 formatSize(report.totalBytes()), report.totalBytes(), machine);
  printContents(report, out);
  out << "\n";
  printSavings(report, out);
  if (!report.sizes.empty()) {
    auto ranges = llvm::map_range(report.sizes, [](Size size) {
      return formatv("{0} from {1} to {2}", size.name(), size.lowest(), size.highest()).str();
    });
    printWrapped("All figures are for the largest sizes: " + llvm::join(ranges, ", ") + ".", 0,
                 out);
  }
  for (const EntryReport &entry : report.entries) {
    printEntry(entry, out);
    if (isForGpu(report))
      out << formatv("  It has about {0}, and is rated at {1:f1} ms on an NVIDIA {2}.\n",
                     countText(entry.graphNodes, "graph node", "graph nodes"), entry.seconds * 1e3,
                     report.target.gpu().name);
    printChangedBuffers(entry, out);
    if (report.entries.size() > 1)
      printInputs(entry, out);
  }
  if (report.accumulation)
    printAccumulation(*report.accumulation, out);
}

} // namespace berth::report
