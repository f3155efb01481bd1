// The page is fixed text and one block of JSON. Names from the model are only in the JSON, and the
// script sets them only as text.

#include "compiler/report/Page.h"

#include "compiler/Embedded.h"
#include "compiler/report/Explainer.h"
#include "compiler/report/Wording.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/Base64.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SHA256.h"

namespace json = llvm::json;
using llvm::StringRef;

namespace berth::report {
namespace {

/// Axes are explained for this many of the largest tensors that are stored whole.
constexpr size_t maxWithAxes = 24;

/// Each text is written once, since layers and pieces repeat most of them.
class Texts {
public:
  size_t numberOf(const std::string &text) {
    auto [place, fresh] = numbers.try_emplace(text, all.size());
    if (fresh)
      all.push_back(unicode(text));
    return place->second;
  }

  json::Array all;

private:
  llvm::StringMap<size_t> numbers;
};

void explainLargestAxes(Explainer &explainer) {
  std::vector<Finding *> whole;
  for (Finding &finding : explainer.findings)
    if (finding.whole)
      whole.push_back(&finding);
  std::ranges::sort(whole, {}, [](Finding *finding) {
    return std::tuple(-finding->bytesAtPeak, -finding->bytes, finding);
  });
  for (Finding *finding : llvm::ArrayRef(whole).take_front(maxWithAxes))
    explainer.explainAxes(*finding);
}

json::Object entryJSON(const PlannedModel &model, const PlanOptions &options,
                       const EntryReport &entry, Texts &texts) {
  Explainer explainer(model, options, entry);
  explainLargestAxes(explainer);

  // One that a result replaces in place is drawn up to that launch.
  llvm::DenseMap<mlir::Operation *, int64_t> ends;
  llvm::MapVector<size_t, size_t> shown;
  json::Array buffers;
  for (auto [tensor, finding] :
       llvm::reverse(llvm::zip_equal(explainer.stored, explainer.findingOfStored))) {
    plan::AllocOp alloc = tensor.alloc;
    if (!alloc)
      continue;
    int64_t &end = ends.try_emplace(alloc, alloc.getLiveAttr()[1]).first->second;
    buffers.push_back(json::Array{tensor.first, end, alloc.getOffset(), alloc.getBytes(),
                                  static_cast<int>(tensor.kind),
                                  shown.try_emplace(finding, shown.size()).first->second});
    end = tensor.first;
  }

  json::Array tensors;
  for (size_t number : llvm::make_first_range(shown)) {
    const Finding &finding = explainer.findings[number];
    bool isInPieces = finding.reasons.back().verdict == Verdict::Streamed;
    json::Array row{texts.numberOf(titleAndPlace(finding.title, finding.origin)),
                    texts.numberOf((isInPieces ? "a piece of " : "") + finding.type)};
    for (const std::string &sentence : finding.sentences())
      row.push_back(texts.numberOf(sentence));
    tensors.push_back(std::move(row));
  }
  return json::Object{{"name", unicode(entry.name)},   {"launches", entry.launches},
                      {"arena", entry.arenaBytes},     {"peak", entry.peak.launch},
                      {"buffers", std::move(buffers)}, {"tensors", std::move(tensors)}};
}

json::Object pageJSON(StringRef title, const PlannedModel &model, const PlanOptions &options) {
  const MemoryReport &report = model.report;
  Texts texts;
  json::Array entries;
  for (const EntryReport &entry : report.entries)
    entries.push_back(entryJSON(model, options, entry, texts));
  json::Array kinds;
  for (auto [kind, bytes] : llvm::enumerate(report.bytesByKind()))
    kinds.push_back(json::Object{{"key", keyOf(static_cast<MemoryKind>(kind))},
                                 {"label", labelOf(static_cast<MemoryKind>(kind))},
                                 {"bytes", bytes}});
  std::string summary;
  llvm::raw_string_ostream text(summary);
  printReport(report, text);
  return json::Object{
      {"title", unicode(title.str())}, {"total", report.totalBytes()},
      {"kinds", std::move(kinds)},     {"summary", unicode(summary)},
      {"entries", std::move(entries)}, {"first", &report.largestEntry() - report.entries.data()},
      {"texts", std::move(texts.all)}};
}

} // namespace

void printPage(StringRef title, const PlannedModel &model, const PlanOptions &options,
               llvm::raw_ostream &out) {
  // With no '<', nothing in a name can end the element that holds the data.
  std::string data;
  for (char c : llvm::formatv("{0}", json::Value(pageJSON(title, model, options))).str())
    data += c == '<' ? "\\u003c" : std::string(1, c);
  llvm::StringMap<std::string> parts = {{"data", std::move(data)}};
  for (auto [name, bytes] : pageFiles())
    parts[name] = bytes;
  parts["digest"] =
      llvm::encodeBase64(llvm::SHA256::hash(llvm::arrayRefFromStringRef(parts["script"])));
  for (StringRef rest = parts["markup"]; !rest.empty();) {
    auto [text, after] = rest.split("{{");
    StringRef name;
    std::tie(name, rest) = after.split("}}");
    out << text << parts.lookup(name);
  }
}

} // namespace berth::report
