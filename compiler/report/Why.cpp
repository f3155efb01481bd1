#include "compiler/report/Why.h"

#include "compiler/Sizes.h"
#include "compiler/report/Wording.h"

#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/Support/FormatVariadic.h"

#include <map>

namespace json = llvm::json;
using llvm::formatv;
using llvm::StringRef;

namespace berth::report {
namespace {

/// If there are more groups than this, only the first few with each verdict are printed.
constexpr size_t maxGroups = 10;
size_t maxGroupsWith(Verdict verdict) {
  if (verdict == Verdict::Kept || verdict == Verdict::Dropped || verdict == Verdict::Moved)
    return 4;
  return verdict <= Verdict::Persistent ? 2 : 0;
}

/// Axes are explained for this many tensors that are stored whole, and not small.
constexpr size_t maxWithAxes = 2;

std::vector<std::string> namesOf(const Finding &finding) {
  std::vector<std::string> names = finding.names;
  llvm::append_values(names, finding.origin.module, lineText(finding.origin));
  if (finding.site && finding.names.empty())
    llvm::append_values(names, finding.site->name, finding.site->op.str());
  llvm::erase(names, "");
  return names;
}

bool answersTo(const Finding &finding, StringRef pattern) {
  std::string line = lineText(finding.origin);
  return llvm::any_of(namesOf(finding), [&](StringRef name) {
    // The dot in a file's name divides nothing.
    if (name == line)
      return name == pattern;
    return matchesName(pattern, name) || (name.consume_front("%") && name == pattern);
  });
}

/// Findings that differ only in their layer, or unstored ones that differ only in their op.
struct Group {
  const Finding *first;
  std::string module;
  std::vector<std::string> titles = {};
  int64_t count = 0;
};

std::vector<Group> groupAlike(llvm::ArrayRef<Finding> findings) {
  std::vector<Group> groups;
  std::map<std::string, size_t> places;
  for (const Finding &finding : findings) {
    const Reason &reason = finding.reasons.front();
    std::string key =
        formatv("{0}\n{1}\n{2}\n{3}\n{4}\n{5}\n{6}", withoutNumbers(finding.origin.module),
                finding.origin.source, finding.bytes, finding.type, keyOf(reason.verdict),
                reason.cause, finding.bytes > 0 ? withoutNumbers(finding.title) : "");
    auto [place, fresh] = places.try_emplace(key, groups.size());
    Group &group =
        fresh ? groups.emplace_back(Group{&finding, finding.origin.module}) : groups[place->second];
    group.module = commonName(group.module, finding.origin.module);
    if (finding.bytes > 0 && !fresh)
      group.titles.front() = commonName(group.titles.front(), finding.title);
    else if (!llvm::is_contained(group.titles, finding.title))
      group.titles.push_back(finding.title);
    ++group.count;
  }
  return groups;
}

/// The wrappers around a model's stack of layers: "net.transformer." of "net.transformer.h.0.mlp".
std::string wrappersOf(llvm::ArrayRef<Finding> findings) {
  std::string wrappers;
  for (const Finding &finding : findings) {
    std::string name = withoutNumbers(finding.origin.module);
    size_t number = name.find(".*");
    if (number == std::string::npos)
      continue;
    std::string own = name.substr(0, StringRef(name).take_front(number).rfind('.') + 1);
    if (own.empty() || (!wrappers.empty() && own != wrappers))
      return "";
    wrappers = own;
  }
  return printable(wrappers);
}

std::string without(StringRef prefix, const std::string &text) {
  auto words = llvm::to_vector(llvm::split(text, ' '));
  for (StringRef &word : words)
    word.consume_front(prefix);
  return llvm::join(words, " ");
}

void printGroup(const Group &group, StringRef wrappers, llvm::raw_ostream &out) {
  const Finding &finding = *group.first;
  out << "\n"
      << without(wrappers, titleAndPlace(llvm::join(group.titles, ", "),
                                         {group.module, finding.origin.source}));
  if (!finding.type.empty())
    out << ": " << (group.count > 1 ? std::to_string(group.count) + " x " : "") << finding.type;
  out << "\n";
  for (const std::string &sentence : finding.sentences())
    printWrapped(without(wrappers, sentence), 2, out);
}

} // namespace

llvm::Expected<Why> askWhy(StringRef name, const PlannedModel &model, const PlanOptions &options) {
  const EntryReport &entry = model.report.mainEntry();
  Explainer explainer(model, options, entry);
  std::vector<Finding *> chosen;
  for (Finding &finding : explainer.findings)
    if (answersTo(finding, name))
      chosen.push_back(&finding);
  if (chosen.empty()) {
    std::vector<std::string> known;
    for (const Finding &finding : explainer.findings)
      llvm::append_range(known, namesOf(finding));
    return llvm::createStringError("no module, parameter, op or line matches '" +
                                   printable(name.str()) + "'" + suggestName(name, known));
  }

  std::ranges::sort(chosen, {}, [](Finding *finding) {
    return std::tuple(finding->reasons.front().verdict, -finding->bytes, finding);
  });
  std::vector<Finding *> whole = chosen;
  std::erase_if(whole, [&](Finding *finding) {
    return !finding->whole ||
           (finding != chosen.front() && 100 * finding->bytes < entry.arenaBytes);
  });
  for (Finding *finding : llvm::ArrayRef(whole).take_front(maxWithAxes))
    explainer.explainAxes(*finding);

  Why why = {name.str(), entry.name, {}};
  for (Finding *finding : chosen)
    why.findings.push_back(std::move(*finding));
  return why;
}

json::Value toJSON(const Why &why) {
  json::Array findings;
  for (const Finding &finding : why.findings) {
    json::Array reasons;
    for (const Reason &reason : finding.reasons)
      reasons.push_back(
          json::Object{{"verdict", keyOf(reason.verdict)}, {"text", unicode(reason.text)}});
    findings.push_back(json::Object{{"op", unicode(finding.title)},
                                    {"module", unicode(finding.origin.module)},
                                    {"source", unicode(finding.origin.source)},
                                    {"type", finding.type},
                                    {"bytes", finding.bytes},
                                    {"bytes_at_peak", finding.bytesAtPeak},
                                    {"reasons", std::move(reasons)}});
  }
  return findings;
}

void printWhy(const Why &why, llvm::raw_ostream &out) {
  int64_t persistent = 0;
  int64_t atPeak = 0;
  for (const Finding &finding : why.findings)
    (finding.reasons.front().verdict == Verdict::Persistent ? persistent : atPeak) +=
        finding.bytesAtPeak;
  out << formatv("'{0}' holds {1} at the peak of '{2}'", printable(why.name), formatSize(atPeak),
                 printable(why.entry));
  if (persistent > 0)
    out << formatv(", besides {0} that is persistent", formatSize(persistent));
  out << ".\n";

  std::string wrappers = wrappersOf(why.findings);
  if (!wrappers.empty())
    out << "Names below leave out '" << wrappers << "'.\n";

  std::vector<Group> groups = groupAlike(why.findings);
  std::map<Verdict, size_t> shown;
  std::map<Verdict, int64_t> rest;
  for (auto [number, group] : llvm::enumerate(groups)) {
    Verdict verdict = group.first->reasons.front().verdict;
    if (groups.size() <= maxGroups || number < 2 || shown[verdict] < maxGroupsWith(verdict))
      printGroup(group, wrappers, out);
    else
      rest[verdict] += group.count;
    ++shown[verdict];
  }
  if (rest.empty())
    return;
  llvm::SmallVector<std::string> counts;
  for (auto [verdict, count] : rest)
    counts.push_back(formatv("{0:n} {1}", count, keyOf(verdict)));
  out << "\n";
  printWrapped("Not shown: " + llvm::join(counts, ", ") + ". Ask about a smaller part.", 0, out);
}

} // namespace berth::report
