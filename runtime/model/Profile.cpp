#include "runtime/model/Profile.h"

#include "runtime/files/Safetensors.h"

#include <algorithm>
#include <map>

namespace berth::runtime {
namespace {

/// For numbers alone: the text is short.
[[gnu::format(printf, 1, 2)]] std::string formatted(const char *format, ...) {
  char text[256];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  return text;
}

/// "h.3.mlp" becomes "h.*.mlp", so that the copies of a block add up.
std::string withoutIndices(std::string_view path) {
  std::string pattern;
  for (size_t begin = 0; begin < path.size();) {
    size_t end = std::min(path.find('.', begin), path.size());
    std::string_view part = path.substr(begin, end - begin);
    pattern += begin > 0 ? "." : "";
    pattern += part.find_first_not_of("0123456789") == std::string_view::npos ? "*" : part;
    begin = end + 1;
  }
  return pattern;
}

std::string orUnknown(std::string text) { return text.empty() ? "(none)" : std::move(text); }

/// "matmul_12" is a "matmul".
std::string kindOf(const Site &site) {
  std::string_view name = site.kernel;
  return std::string(name.substr(0, name.rfind('_')));
}

struct Row {
  std::string label;
  int64_t launches = 0;
  double seconds = 0;
  double flops = 0;
  double bytes = 0;

  void add(const Row &other) {
    launches += other.launches;
    seconds += other.seconds;
    flops += other.flops;
    bytes += other.bytes;
  }

  std::string text(double runs, double allSeconds) const {
    auto rate = [&](double amount) {
      return amount > 0 && seconds > 0 ? formatted("%9.1f", amount / seconds * 1e-9)
                                       : std::string(9, ' ');
    };
    return formatted("%10.3f%6.1f%%%10.0f", seconds / runs * 1e3,
                     allSeconds > 0 ? 100 * seconds / allSeconds : 0,
                     static_cast<double>(launches) / runs) +
           rate(flops) + rate(bytes) + "  " + label + "\n";
  }
};

std::string traceEvent(std::string_view name, double begin, double end,
                       const std::string &arguments) {
  // Whole nanoseconds, printed as integers, look the same in every locale.
  auto microseconds = [](long long nanoseconds) {
    return formatted("%lld.%03lld", nanoseconds / 1000, nanoseconds % 1000);
  };
  auto from = static_cast<long long>(begin * 1e9);
  auto to = static_cast<long long>(end * 1e9);
  return R"({"ph":"X","pid":1,"tid":1,"name":)" + quoteJson(name) + R"(,"ts":)" +
         microseconds(from) + R"(,"dur":)" + microseconds(to - from) + R"(,"args":{)" + arguments +
         "}}";
}

std::string traceArguments(const Site &site) {
  return R"("shapes":)" + quoteJson(site.shapes) + R"(,"module":)" + quoteJson(site.module) +
         R"(,"source":)" + quoteJson(site.source) + R"(,"phase":)" + quoteJson(site.phase) +
         R"(,"flops":)" + std::to_string(site.flops) + R"(,"bytes":)" + std::to_string(site.bytes);
}

} // namespace

void Profile::startRun(const Entry &entry, const Call *calls) {
  runs.push_back({&entry, calls, spans.size()});
}

void Profile::record(const Call &call, double seconds, const char *way) {
  const Run &run = runs.back();
  uint32_t site = run.entry->launches[static_cast<size_t>(&call - run.calls)].site;
  if (site >= sites.size())
    return;
  ++totals[site].launches;
  totals[site].seconds += seconds;
  totals[site].way = way;
  if (spans.size() == maxTracedLaunches)
    return;
  double end = std::chrono::duration<double>(Clock::now() - origin).count();
  // A GPU's clock is not the host's, and a trace may not hold spans that cross.
  spans.push_back({site, std::max(end - seconds, spans.empty() ? 0 : spans.back().end), end});
}

template <typename Label>
std::string Profile::table(const char *heading, size_t maxRows, Label label) const {
  std::map<std::string, Row> byLabel;
  Row all;
  for (size_t i = 0; i < sites.size(); ++i) {
    auto [launches, seconds, way] = totals[i];
    if (launches == 0)
      continue;
    auto count = static_cast<double>(launches);
    Row row = {label(sites[i]), launches, seconds, count * static_cast<double>(sites[i].flops),
               count * static_cast<double>(sites[i].bytes)};
    byLabel.try_emplace(row.label, Row{row.label}).first->second.add(row);
    all.add(row);
  }

  std::vector<Row> rows;
  rows.reserve(byLabel.size());
  for (auto &[name, row] : byLabel)
    rows.push_back(std::move(row));
  std::sort(rows.begin(), rows.end(),
            [](const Row &a, const Row &b) { return a.seconds > b.seconds; });
  if (rows.size() > maxRows) {
    Row rest = {std::to_string(rows.size() - maxRows + 1) + " more"};
    for (; rows.size() >= maxRows; rows.pop_back())
      rest.add(rows.back());
    rows.push_back(rest);
  }

  std::string text = std::string("\n        ms  share  launches  GFLOP/s     GB/s  ") + heading;
  text += "\n";
  for (const Row &row : rows)
    text += row.text(static_cast<double>(runs.size()), all.seconds);
  return text;
}

std::string Profile::summary() const {
  if (runs.empty())
    return "Nothing ran while the profile was open.\n";
  auto wayOf = [&](const Site &site) {
    const char *way = totals[static_cast<size_t>(&site - sites.data())].way;
    return way ? std::string(" (") + way + ")" : "";
  };
  auto kind = [&](const Site &site) { return kindOf(site) + wayOf(site); };
  auto kernel = [&](const Site &site) { return site.kernel + wayOf(site) + " " + site.shapes; };
  auto module = [](const Site &site) { return orUnknown(withoutIndices(site.module)); };
  return "Each figure is the mean over " + std::to_string(runs.size()) +
         (runs.size() == 1 ? " run.\n" : " runs.\n") +
         table("total", 1, [](const Site &) { return std::string("all launches"); }) +
         table("phase", 8, [](const Site &site) { return std::string(site.phase); }) +
         table("kind", 12, kind) + table("kernel", 20, kernel) + table("module", 12, module) +
         table("source", 12, [](const Site &site) { return orUnknown(site.source); });
}

Status Profile::writeTrace(const char *path) const {
  BERTH_TRY(refuseToReplaceTensors(path));
  AtomicFile file;
  BERTH_TRY(file.open(path));
  std::string text = R"({"displayTimeUnit":"ms","traceEvents":[)"
                     "\n"
                     R"({"ph":"M","pid":1,"name":"process_name","args":{"name":"Berth"}})";
  for (size_t i = 0; i < runs.size(); ++i) {
    size_t first = runs[i].firstSpan;
    size_t last = i + 1 < runs.size() ? runs[i + 1].firstSpan : spans.size();
    if (first == last)
      continue;
    text +=
        ",\n" + traceEvent(runs[i].entry->info.name, spans[first].begin, spans[last - 1].end, "");
    for (auto [site, begin, end] : std::span(spans).subspan(first, last - first))
      text += ",\n" + traceEvent(sites[site].kernel, begin, end, traceArguments(sites[site]));
    BERTH_TRY(file.append(text.data(), text.size()));
    text.clear();
  }
  text += "\n]}\n";
  BERTH_TRY(file.append(text.data(), text.size()));
  return file.commit();
}

} // namespace berth::runtime
