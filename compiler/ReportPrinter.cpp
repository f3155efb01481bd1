// Prints a MemoryReport, as JSON for programs and as text for people.

#include "compiler/MemoryReport.h"
#include "compiler/Sizes.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Path.h"

namespace json = llvm::json;
using llvm::formatv;

namespace berth {
namespace {

const char *precisionName(Precision precision) {
  return std::array{"f32", "tf32", "bf16"}[static_cast<size_t>(precision)];
}

struct KindNames {
  const char *key;
  const char *label;
};

constexpr std::array<KindNames, memoryKindCount> kindNames = {{
    {"frozen", "frozen weights"},
    {"trainable", "trainable weights"},
    {"buffer", "buffers and constants"},
    {"optimizer", "optimizer state"},
    {"accumulator", "gradients summed for the update"},
    {"input", "inputs"},
    {"output", "outputs"},
    {"gradient", "accumulated gradients"},
    {"saved", "activations saved for backward"},
    {"temporary", "temporaries"},
    {"workspace", "kernel workspace"},
    {"padding", "padding and gaps"},
}};

const char *keyOf(MemoryKind kind) { return kindNames[static_cast<size_t>(kind)].key; }

/// JSON holds only valid UTF-8, and a name may be any bytes.
std::string unicode(const std::string &text) {
  return json::isUTF8(text) ? text : json::fixUTF8(text);
}

json::Object entryJSON(const MemoryReport &report, const EntryReport &entry) {
  int64_t totalBytes = entry.bindingBytes + entry.arenaBytes;
  return json::Object{{"persistent_bytes", report.persistentBytes},
                      {"step_bytes", totalBytes - report.persistentBytes},
                      {"total_bytes", totalBytes},
                      {"saved_bytes", entry.savedBytes},
                      {"flops", entry.flops},
                      {"extra_flops", entry.extraFlops},
                      {"arena_bytes", entry.arenaBytes},
                      {"launches", entry.launches},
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
                                   {"module", unicode(tensor.origin.module)},
                                   {"source", unicode(tensor.origin.source)}});
  return json::Object{{"live_bytes", entry.peak.liveBytes},
                      {"launch", entry.peak.launch},
                      {"module", unicode(entry.peak.origin.module)},
                      {"source", unicode(entry.peak.origin.source)},
                      {"largest", std::move(largest)}};
}

/// Keeps control characters in a model's names from reaching the terminal.
std::string printable(std::string text) {
  llvm::transform(text, text.begin(),
                  [](unsigned char c) { return c < ' ' || c == 127 ? '?' : c; });
  return text;
}

/// "h.0.attn (model.py:41:1)"
std::string placeText(const std::string &name, const Origin &origin) {
  const std::string &label = name.empty() ? origin.module : name;
  std::string source = llvm::sys::path::filename(origin.source).str();
  return printable(label.empty() || source.empty() ? label + source : label + " (" + source + ")");
}

std::string flopsText(int64_t flops) {
  auto value = static_cast<double>(flops);
  for (const char *prefix : {"", "k", "M", "G"}) {
    if (value < 1000)
      return formatv("{0:f1} {1}FLOP", value, prefix);
    value /= 1000;
  }
  return formatv("{0:f1} TFLOP", value);
}

double share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

void printKinds(const MemoryReport &report, llvm::raw_ostream &out) {
  std::array<int64_t, memoryKindCount> bytes = report.bytesByKind();
  auto printGroup = [&](const char *title, int64_t total, MemoryKind first, MemoryKind last) {
    out << formatv("{0,11}  {1}\n", formatSize(total), title);
    for (auto kind = static_cast<size_t>(first); kind <= static_cast<size_t>(last); ++kind)
      if (bytes[kind] > 0)
        out << formatv("{0,11}    {1,-32}{2,6:p1}\n", formatSize(bytes[kind]),
                       kindNames[kind].label, share(bytes[kind], report.totalBytes()));
  };
  printGroup("persistent", report.persistentBytes, MemoryKind::Frozen, MemoryKind::Input);
  printGroup("step, at its peak", report.stepBytes(), MemoryKind::Output, MemoryKind::Padding);
}

void printLargest(llvm::ArrayRef<TensorReport> tensors, size_t listed, llvm::raw_ostream &out) {
  for (const TensorReport &tensor : tensors.take_front(listed))
    out << formatv("{0,11}  {1,-9}  {2,-20} {3}\n", formatSize(tensor.bytes), keyOf(tensor.kind),
                   tensor.type, placeText(tensor.name, tensor.origin));
  if (tensors.size() <= listed)
    return;
  int64_t rest = 0;
  for (const TensorReport &tensor : tensors.drop_front(listed))
    rest += tensor.bytes;
  out << formatv("{0,11}  in {1} more\n", formatSize(rest), tensors.size() - listed);
}

void printAccumulation(const AccumulationReport &accumulation, llvm::raw_ostream &out) {
  out << "The update follows every "
      << (accumulation.calls == 1 ? "training call"
                                  : formatv("{0} training calls", accumulation.calls).str());
  if (accumulation.isDataParallel)
    out << formatv(", once the ranks have added up {0} buckets", accumulation.buckets);
  out << ".\n";
}

void printEntry(const EntryReport &entry, llvm::raw_ostream &out) {
  out << formatv("Entry '{0}': {1} {2}, {3}", printable(entry.name), entry.launches,
                 entry.launches == 1 ? "launch" : "launches", flopsText(entry.flops));
  if (entry.extraFlops > 0)
    out << formatv(", with {0:p1} of forward redone", entry.extraFlops);
  if (entry.savedBytes > 0)
    out << formatv(", {0} saved for backward", formatSize(entry.savedBytes));
  out << formatv(
      "\n  Its arena is {0}; at most {1} is live at once ({2:p1} more is lost to gaps).\n",
      formatSize(entry.arenaBytes), formatSize(entry.peak.liveBytes),
      share(entry.arenaBytes - entry.peak.liveBytes, entry.peak.liveBytes));
  if (entry.redoneLaunches > 0)
    out << formatv("  {0} of its launches compute again what was dropped.\n", entry.redoneLaunches);
  constexpr size_t listed = 3;
  for (const LoopReport &loop : llvm::ArrayRef(entry.loops).take_front(listed)) {
    std::string place = placeText("", loop.origin);
    out << formatv("  It runs {0} in {1} pieces.\n",
                   place.empty() ? "most of its work" : "the work around " + place, loop.pieces);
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

json::Value toJSON(const MemoryReport &report) {
  json::Array entries;
  for (const EntryReport &entry : report.entries) {
    json::Object object = entryJSON(report, entry);
    object["name"] = unicode(entry.name);
    object["kind"] = entry.kind;
    object["inputs"] = inputsJSON(entry);
    object["peak"] = peakJSON(entry);
    object["loops"] = loopsJSON(entry);
    entries.push_back(std::move(object));
  }
  json::Object kinds;
  for (auto [names, bytes] : llvm::zip_equal(kindNames, report.bytesByKind()))
    kinds[names.key] = bytes;

  json::Object object = entryJSON(report, report.mainStep());
  object["version"] = MemoryReport::version;
  object["target"] = report.target.kind == TargetKind::Cuda ? "cuda" : "cpu";
  object["threads"] = report.target.threads;
  object["precision"] = precisionName(report.precision);
  object["entry"] = unicode(report.mainEntry().name);
  if (report.accumulation) {
    object["accumulate"] = report.accumulation->calls;
    if (report.accumulation->isDataParallel)
      object["buckets"] = report.accumulation->buckets;
  }
  object["kinds"] = std::move(kinds);
  object["entries"] = std::move(entries);
  return object;
}

void printContents(const MemoryReport &report, llvm::raw_ostream &out) {
  printKinds(report, out);
  out << "\nThe largest tensors outside the arena:\n";
  printLargest(report.bindings, 3, out);
  const EntryReport &entry = report.largestEntry();
  if (entry.peak.tensors.empty())
    return;
  std::string place = placeText("", entry.peak.origin);
  out << formatv("\nThe largest at the peak, in the {0} pass of '{1}'{2}:\n",
                 entry.peak.inBackward ? "backward" : "forward", printable(entry.name),
                 place.empty() ? "" : ", at " + place);
  printLargest(entry.peak.tensors, 8, out);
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
  for (const EntryReport &entry : report.entries) {
    printEntry(entry, out);
    if (report.entries.size() > 1)
      printInputs(entry, out);
  }
  if (report.accumulation)
    printAccumulation(*report.accumulation, out);
}

} // namespace berth
