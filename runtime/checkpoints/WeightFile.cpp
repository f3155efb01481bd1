#include "runtime/checkpoints/WeightFile.h"

#include "runtime/files/JsonReader.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

namespace berth::runtime {
namespace {

int64_t elementsOf(std::span<const int64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

/// A checkpoint, or the weights of an exported folder.
bool isWrittenByBerth(const SafetensorsReader &file) {
  return std::ranges::any_of(file.header().metadata,
                             [](const auto &entry) { return entry.first.starts_with("berth."); });
}

/// The usual cause of a tensor that is not found is a prefix, such as "transformer.", on one side.
template <typename Names>
std::string withOtherPrefix(const Names &names, const std::string &wanted) {
  for (std::string_view name : names)
    if (wanted.ends_with("." + std::string(name)) || name.ends_with("." + wanted))
      return std::string(name);
  return "";
}

std::string andMore(size_t others) {
  return others ? " and " + std::to_string(others) + " more" : "";
}

} // namespace

bool isExtra(const SafetensorsReader &file, std::string_view name) {
  return file.header().metadata.contains(keys::extra + std::string(name));
}

std::vector<const berth_tensor_info *> loadableTensors(const berth_program &program) {
  std::vector<const berth_tensor_info *> tensors;
  for (const Binding &binding : program.bindings)
    tensors.push_back(&binding.info);
  for (const QuantizedWeight &weight : program.quantizedWeights)
    tensors.push_back(&weight.source.info);
  return tensors;
}

Status WeightFile::open(const char *path) {
  BERTH_TRY(files.open(path));
  for (const SafetensorsReader &file : files.files())
    BERTH_TRY(verifyHeader(file));
  return {};
}

Status WeightFile::recognize(std::span<const Layout> layouts,
                             std::span<const berth_tensor_info *const> tensors,
                             std::span<const char *const> otherNames) {
  converts = true;
  ownNames = {randomStateName};
  ownNames.insert(otherNames.begin(), otherNames.end());
  for (const berth_tensor_info *tensor : tensors) {
    ownNames.insert(tensor->name);
    ownNames.insert(tensor->aliases, tensor->aliases + tensor->alias_count);
    if (tensor->role == BERTH_ROLE_INPUT)
      ownNames.insert(tensor->slot);
  }
  if (!isWrittenByBerth(files.files().front()))
    BERTH_TRY(choose(layouts));
  if (!layout || !layout->adapter)
    return {};
  BERTH_TRY(checkSettings(*layout->adapter));
  // The program has first values for an adapter, which must not stand in for a part of it.
  for (const berth_tensor_info *tensor : tensors) {
    if (!shouldHold(*tensor))
      continue;
    std::optional<StoredValue> value;
    BERTH_TRY(find(*tensor, shapeOf(*tensor), value));
    if (!value)
      return reportMissing(*tensor, 0);
  }
  return {};
}

WeightFile::Claims WeightFile::claimsOf(const Layout &candidate) const {
  Claims found;
  for (const auto &[weight, parts] : candidate.weights)
    for (const Layout::Part &part : parts)
      if (files.find(part.name))
        found.emplace(part.name, weight);
  for (const auto &[name, shape] : candidate.unused)
    if (const Shards::Tensor *tensor = files.find(name); tensor && tensor->stored->shape == shape)
      found.emplace(name, "");
  return found;
}

Status WeightFile::choose(std::span<const Layout> layouts) {
  auto own = std::ranges::count_if(files.tensors() | std::views::keys,
                                   [&](std::string_view name) { return ownNames.contains(name); });
  // Of layouts that explain as much, that of the smaller model misses less.
  std::pair<int64_t, int64_t> best = {std::max<int64_t>(own, 1), INT64_MIN};
  Status doubt;
  for (const Layout &candidate : layouts) {
    Claims found = claimsOf(candidate);
    auto names = candidate.weights | std::views::keys;
    std::set<std::string_view> distinct(names.begin(), names.end());
    std::pair<int64_t, int64_t> fit = {std::ssize(found), -std::ssize(distinct)};
    if (fit > best) {
      best = fit;
      layout = &candidate;
      claims = std::move(found);
      doubt = {};
    } else if (fit == best) {
      for (auto [name, weight] : found)
        if (auto other = claims.find(name); other != claims.end() && other->second != weight)
          doubt = Status::error(BERTH_FILE_ERROR,
                                "'%s' fits two parts of the model: its '%s' may be '%s' or '%s'; "
                                "load a file with the model's own names",
                                path(), std::string(name).c_str(),
                                std::string(other->second).c_str(), std::string(weight).c_str());
    }
  }
  return doubt;
}

/// A file of weights that comes alone is taken on trust.
Status WeightFile::checkSettings(const Layout::Adapter &adapter) const {
  std::string settingsPath = folderOf(files.chosenPath()) + adapter.settingsFile;
  if (isAbsentOrEmpty(settingsPath.c_str()))
    return {};
  std::string json;
  BERTH_TRY(readJsonFile(settingsPath, json));
  std::map<std::string, std::string> given;
  JsonReader reader(json, "the file");
  if (Status status =
          reader.parseObject([&](const std::string &key) { return reader.takeValue(given[key]); });
      !status.ok())
    return Status::error(BERTH_FILE_ERROR, "'%s' is not valid: %s", settingsPath.c_str(),
                         status.message());
  for (const auto &[key, values] : adapter.required)
    if (const std::string &value = given[key]; std::ranges::count(values, value) == 0)
      return Status::error(BERTH_FILE_ERROR,
                           "'%s' has %s as its '%s', but the model was compiled for %s; make the "
                           "model with that adapter's settings",
                           settingsPath.c_str(), value.empty() ? "nothing" : value.c_str(),
                           key.c_str(), values.front().c_str());
  return {};
}

const Shards::Tensor *WeightFile::findByOwnName(const berth_tensor_info &tensor,
                                                std::string_view name) const {
  const Shards::Tensor *stored = claims.contains(name) ? nullptr : files.find(name);
  return stored || tensor.role != BERTH_ROLE_INPUT ? stored : files.find(tensor.slot);
}

Status WeightFile::checkType(const berth_tensor_info &tensor, std::string_view name,
                             const StoredTensor &stored, std::span<const int64_t> shape) const {
  bool fits = converts && tensor.role & BERTH_ROLES_WEIGHTS
                  ? convertsTo(stored.dtype, tensor.dtype)
                  : stored.dtype == dtypeName(tensor.dtype);
  if (fits && std::ranges::equal(stored.shape, shape))
    return {};
  return Status::error(BERTH_FILE_ERROR, "'%s' holds '%s' as %s, but the model needs %s%s", path(),
                       std::string(name).c_str(), typeText(stored.dtype, stored.shape).c_str(),
                       typeText(dtypeName(tensor.dtype), shape).c_str(),
                       tensor.axes ? " at the sizes that are set" : "");
}

/// Adds no part if the file has none of them.
Status WeightFile::assemble(const berth_tensor_info &tensor, std::span<const int64_t> shape,
                            const Layout::Parts &parts, StoredValue &outValue) const {
  auto isStored = [&](const Layout::Part &part) { return files.find(part.name) != nullptr; };
  if (std::ranges::none_of(parts, isStored))
    return {};
  int64_t unfilled = elementsOf(shape);
  for (const Layout::Part &part : parts) {
    const Shards::Tensor *stored = files.find(part.name);
    if (!stored)
      return Status::error(BERTH_MISSING_TENSOR, "'%s' lacks '%s', which is a part of %s '%s'",
                           path(), part.name.c_str(), roleName(tensor.role), tensor.name);
    BERTH_TRY(checkType(tensor, part.name, *stored->stored, part.region ? part.shape : shape));
    std::optional<int64_t> count =
        part.region ? part.region->countWithin(elementsOf(part.shape), elementsOf(shape))
                    : elementsOf(shape);
    unfilled = count && unfilled >= *count ? unfilled - *count : -1;
    outValue.parts.push_back({part.name.c_str(), stored, part.region ? &*part.region : nullptr});
  }
  if (unfilled == 0)
    return {};
  return Status::error(BERTH_INVALID_ARGUMENT,
                       "the model's graph.layouts is not valid: the parts of '%s' do not make %s",
                       tensor.name, typeText(tensor).c_str());
}

Status WeightFile::keepFirstOfTie(const berth_tensor_info &tensor, StoredValue value,
                                  std::optional<StoredValue> &first) const {
  if (value.parts.empty() || (first && first->parts[0].tensor == value.parts[0].tensor))
    return {};
  if (!first) {
    first = std::move(value);
    return {};
  }
  std::vector<char> other;
  size_t offset = 0;
  return first->source().forEachChunk([&](std::span<const char> chunk) {
    other.resize(chunk.size());
    BERTH_TRY(value.read(std::exchange(offset, offset + chunk.size()), other.data(), other.size()));
    if (std::ranges::equal(chunk, other))
      return Status();
    return Status::error(
        BERTH_FILE_ERROR,
        "'%s' gives different values to the names of tied weight '%s', among them '%s'", path(),
        tensor.name, value.parts[0].name);
  });
}

Status WeightFile::find(const berth_tensor_info &tensor, std::span<const int64_t> shape,
                        std::optional<StoredValue> &outValue) const {
  outValue.reset();
  size_t bytes = static_cast<size_t>(elementsOf(shape)) * elementBytes(tensor.dtype);
  if (layout) {
    for (auto [each, end] = layout->weights.equal_range(tensor.name); each != end; ++each) {
      StoredValue value = {tensor.dtype, bytes, {}};
      BERTH_TRY(assemble(tensor, shape, each->second, value));
      BERTH_TRY(keepFirstOfTie(tensor, std::move(value), outValue));
    }
  }
  for (size_t i = 0; i <= tensor.alias_count; ++i) {
    const char *name = i == 0 ? tensor.name : tensor.aliases[i - 1];
    if (const Shards::Tensor *stored = findByOwnName(tensor, name)) {
      BERTH_TRY(checkType(tensor, name, *stored->stored, shape));
      BERTH_TRY(keepFirstOfTie(tensor, {tensor.dtype, bytes, {{name, stored, nullptr}}}, outValue));
    }
  }
  return {};
}

Status WeightFile::reportMissing(const berth_tensor_info &tensor, size_t others) const {
  std::string rest = andMore(others);
  std::string name =
      shouldHold(tensor) ? layout->weights.find(tensor.name)->second[0].name : tensor.name;
  if (name != tensor.name)
    rest += "; it would be stored as '" + name + "'";
  if (std::string similar = withOtherPrefix(files.tensors() | std::views::keys, name);
      !similar.empty())
    rest += "; it does have '" + similar + "'";
  return Status::error(BERTH_MISSING_TENSOR, "'%s' lacks %s '%s' (%s)%s", path(),
                       roleName(tensor.role), tensor.name, typeText(tensor).c_str(), rest.c_str());
}

Status WeightFile::refuseStrangers() const {
  std::vector<std::string> strangers;
  for (const auto &[name, stored] : files.tensors()) {
    bool isOfAnOptimizer =
        isCheckpoint(stored.file->header()) &&
        (name.starts_with("optimizer.") || ownNames.contains(name.substr(0, name.rfind('.'))));
    if (!ownNames.contains(name) && !claims.contains(name) && !isOfAnOptimizer &&
        !isExtra(*stored.file, name))
      strangers.emplace_back(name);
  }
  if (strangers.empty())
    return {};
  std::string similar = withOtherPrefix(ownNames, strangers.front());
  std::string hint = similar.empty() ? "" : " (it has '" + similar + "')";
  return Status::error(BERTH_FILE_ERROR,
                       "'%s' holds '%s'%s, which the model lacks%s; to load the rest, give "
                       "--ignore-extra, ignore_extra=True or BERTH_LOAD_IGNORE_EXTRA",
                       path(), strangers.front().c_str(), andMore(strangers.size() - 1).c_str(),
                       hint.c_str());
}

} // namespace berth::runtime
