#include "runtime/checkpoints/Layouts.h"

#include "runtime/files/JsonReader.h"

#include <algorithm>
#include <functional>

namespace berth::runtime {
namespace {

class Parser : JsonReader {
public:
  explicit Parser(std::string_view json) : JsonReader(json, "the list") {}

  Status parse(std::vector<Layout> &layouts) {
    BERTH_TRY(parseArray([&] { return parseLayout(layouts.emplace_back()); }));
    return expectEnd();
  }

private:
  using Fields = std::map<std::string_view, std::function<Status()>>;

  Status parseFields(const Fields &fields) {
    return parseObject([&](const std::string &key) {
      auto field = fields.find(key);
      return field != fields.end()
                 ? field->second()
                 : Status::error(BERTH_INVALID_ARGUMENT, "the field '%s' is unknown", key.c_str());
    });
  }

  Status parseLayout(Layout &layout) {
    return parseFields(
        {{"weights", [&] { return parseArray([&] { return parseWeight(layout); }); }},
         {"unused", [&] { return parseArray([&] { return parseUnused(layout); }); }},
         {"adapter", [&] { return parseAdapter(layout.adapter.emplace()); }}});
  }

  Status parseWeight(Layout &layout) {
    std::string weight;
    Layout::Parts parts;
    BERTH_TRY(parseFields(
        {{"weight", [&] { return parseString(weight); }},
         {"name", [&] { return parseString(parts.emplace_back().name); }},
         {"parts", [&] { return parseArray([&] { return parsePart(parts.emplace_back()); }); }}}));
    if (parts.empty())
      return Status::error(BERTH_INVALID_ARGUMENT, "'%s' has no name or parts", weight.c_str());
    layout.weights.emplace(weight, std::move(parts));
    return {};
  }

  Status parsePart(Layout::Part &part) {
    Region &region = part.region.emplace();
    BERTH_TRY(
        parseFields({{"name", [&] { return parseString(part.name); }},
                     {"shape", [&] { return parseSizes(part.shape); }},
                     {"from", [&] { return parseSize(region.from); }},
                     {"to", [&] { return parseSize(region.to); }},
                     {"axes", [&] { return parseArray([&] { return parseAxis(region); }); }}}));
    if (region.axes.empty())
      region.axes.push_back({1, 1, 1});
    std::ranges::sort(region.axes, std::greater(), &Region::Axis::toStride);
    return {};
  }

  Status parseAxis(Region &region) {
    std::vector<int64_t> numbers;
    BERTH_TRY(parseSizes(numbers));
    if (numbers.size() != 3 || numbers[0] == 0 || numbers[2] == 0 || region.axes.size() == maxAxes)
      return expected("an axis such as [size, 1, 1]");
    region.axes.push_back({numbers[0], numbers[1], numbers[2]});
    return {};
  }

  Status parseUnused(Layout &layout) {
    std::string name;
    std::vector<int64_t> shape;
    BERTH_TRY(parseFields({{"name", [&] { return parseString(name); }},
                           {"shape", [&] { return parseSizes(shape); }}}));
    layout.unused[name] = shape;
    return {};
  }

  Status parseAdapter(Layout::Adapter &adapter) {
    BERTH_TRY(parseFields(
        {{"weights_file", [&] { return parseString(adapter.weightsFile); }},
         {"settings_file", [&] { return parseString(adapter.settingsFile); }},
         {"settings", [&] { return parseString(adapter.settingsText); }},
         {"required", [&] { return parseArray([&] { return parseRequired(adapter); }); }}}));
    for (const std::string &name : {adapter.weightsFile, adapter.settingsFile})
      if (name.empty() || name.find('/') != std::string::npos)
        return Status::error(BERTH_INVALID_ARGUMENT, "'%s' is not the name of a file in a folder",
                             name.c_str());
    return {};
  }

  Status parseRequired(Layout::Adapter &adapter) {
    std::string key;
    std::vector<std::string> values;
    auto parseValue = [&] { return parseString(values.emplace_back()); };
    BERTH_TRY(parseFields({{"key", [&] { return parseString(key); }},
                           {"values", [&] { return parseArray(parseValue); }}}));
    if (values.empty())
      return Status::error(BERTH_INVALID_ARGUMENT, "the setting '%s' has no values", key.c_str());
    adapter.required[key] = values;
    return {};
  }

  static constexpr size_t maxAxes = 64;
};

} // namespace

std::optional<int64_t> Region::countWithin(int64_t storedElements, int64_t weightElements) const {
  int64_t count = 1;
  int64_t lastFrom = from;
  int64_t lastTo = to;
  auto overflows = [](int64_t &last, int64_t steps, int64_t stride) {
    return __builtin_mul_overflow(steps, stride, &steps) ||
           __builtin_add_overflow(last, steps, &last);
  };
  for (const Axis &axis : axes)
    if (__builtin_mul_overflow(count, axis.size, &count) ||
        overflows(lastFrom, axis.size - 1, axis.fromStride) ||
        overflows(lastTo, axis.size - 1, axis.toStride))
      return std::nullopt;
  if (lastFrom >= storedElements || lastTo >= weightElements || count > weightElements)
    return std::nullopt;
  return count;
}

Status parseLayouts(std::string_view json, std::vector<Layout> &outLayouts) {
  if (Status status = Parser(json).parse(outLayouts); !status.ok())
    return Status::error(BERTH_INVALID_ARGUMENT, "the model's graph.layouts is not valid: %s",
                         status.message());
  return {};
}

} // namespace berth::runtime
