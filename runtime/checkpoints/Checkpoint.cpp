// Reads a model's tensors from safetensors files, through a small buffer.
// docs/guide/checkpoints.md defines the format. Every file is checked before the model changes.

#include "runtime/checkpoints/Checkpoint.h"

#include "runtime/checkpoints/Checksums.h"
#include "runtime/files/TensorInfo.h"
#include "runtime/model/Quantizer.h"

#include <algorithm>
#include <cinttypes>
#include <set>
#include <utility>

namespace berth::runtime {
namespace {

using Match = std::pair<const Binding *, const Shards::Tensor *>;

bool isReserved(std::string_view key) { return key == "format" || key.starts_with("berth."); }

/// The driver and Python set these through the C API.
bool isOfATool(std::string_view key) {
  return key.starts_with("berth.driver.") || key.starts_with("berth.torch.");
}

ByteSource sourceOf(const Shards::Tensor &tensor) {
  return ByteSource::of(*tensor.file, *tensor.stored);
}

/// Null if there is none. Data files usually name an input without its entry.
const Shards::Tensor *findStored(const Shards &file, std::string_view name,
                                 const berth_tensor_info &tensor) {
  const Shards::Tensor *stored = file.find(name);
  return stored || tensor.role != BERTH_ROLE_INPUT ? stored : file.find(tensor.slot);
}

/// Leaves `outStored` null if the file has the tensor under none of its names.
Status match(const Model &model, const Shards &file, const Binding &binding,
             const Shards::Tensor *&outStored) {
  const berth_tensor_info &tensor = binding.info;
  std::string needed = typeText(dtypeName(tensor.dtype), model.shapeOf(binding).axes());
  outStored = nullptr;
  for (size_t i = 0; i <= tensor.alias_count; ++i) {
    const char *name = i == 0 ? tensor.name : tensor.aliases[i - 1];
    const Shards::Tensor *stored = findStored(file, name, tensor);
    if (!stored)
      continue;
    std::string type = typeText(stored->stored->dtype, stored->stored->shape);
    if (type != needed)
      return Status::error(BERTH_FILE_ERROR, "'%s' holds '%s' as %s, but the model needs %s%s",
                           file.path(), name, type.c_str(), needed.c_str(),
                           tensor.axes ? " at the sizes that are set" : "");
    BERTH_TRY(keepFirstOfTie(file, tensor.name, name, stored, outStored));
  }
  return {};
}

/// The usual cause of a tensor that is not found is a prefix, such as "transformer.", on one side.
template <typename Names>
std::string withOtherPrefix(const Names &names, const std::string &wanted) {
  for (std::string_view name : names)
    if (wanted.ends_with("." + std::string(name)) || name.ends_with("." + wanted))
      return std::string(name);
  return "";
}

Status reportMissing(const Shards &file, std::span<const Binding *const> missing) {
  const berth_tensor_info &first = missing.front()->info;
  std::string rest;
  if (missing.size() > 1)
    rest = " and " + std::to_string(missing.size() - 1) + " more";
  std::vector<std::string_view> names;
  for (const auto &[name, stored] : file.tensors())
    names.emplace_back(name);
  if (std::string name = withOtherPrefix(names, first.name); !name.empty())
    rest += "; it does have '" + name + "'";
  return Status::error(BERTH_MISSING_TENSOR, "'%s' lacks %s '%s' (%s)%s", file.path(),
                       roleName(first.role), first.name, typeText(first).c_str(), rest.c_str());
}

/// Finds the tensors of `roles`. The file must hold some, and all that `mayLack` does not excuse.
template <typename MayLack>
Status matchAll(const Model &model, const Shards &file, berth_roles roles, MayLack mayLack,
                std::vector<Match> &outFound) {
  std::vector<const Binding *> wanted = bindingsOf(model, roles);
  narrowVariants(model, wanted, [&](const Binding &binding) {
    const Shards::Tensor *stored = findStored(file, binding.info.name, binding.info);
    return stored && std::ranges::equal(stored->stored->shape, model.shapeOf(binding).axes());
  });
  std::vector<const Binding *> missing;
  for (const Binding *binding : wanted) {
    const Shards::Tensor *stored = nullptr;
    const Binding *sought = binding;
    BERTH_TRY(match(model, file, *binding, stored));
    if (const QuantizedWeight *weight = model.quantizedWeightOf(*binding); weight && !stored) {
      sought = &weight->source;
      BERTH_TRY(match(model, file, *sought, stored));
    }
    // A weight's codes and scales follow each other.
    if (stored && (outFound.empty() || outFound.back().first != sought))
      outFound.emplace_back(sought, stored);
    if (!stored && !mayLack(*binding) && (missing.empty() || missing.back() != sought))
      missing.push_back(sought);
  }
  if (missing.empty() && outFound.empty())
    missing = wanted;
  return missing.empty() ? Status() : reportMissing(file, missing);
}

/// Null unless the file holds the ordinary weight from which two bindings are made.
const QuantizedWeight *toQuantize(const Model &model, const Match &found) {
  const QuantizedWeight *weight = model.quantizedWeightOf(*found.first);
  return weight && &weight->source == found.first ? weight : nullptr;
}

Status copyIn(Model &model, std::span<const Match> found) {
  for (const Match &pair : found)
    if (!toQuantize(model, pair))
      BERTH_TRY(model.requireStorage(*pair.first));
  for (const Match &pair : found) {
    std::optional<Quantizer> quantizer;
    if (const QuantizedWeight *weight = toQuantize(model, pair))
      quantizer.emplace(model, *weight);
    size_t offset = 0;
    BERTH_TRY(sourceOf(*pair.second).forEachChunk([&](std::span<const char> chunk) {
      size_t start = std::exchange(offset, offset + chunk.size());
      return quantizer ? quantizer->append(chunk.data(), chunk.size())
                       : model.writePart(*pair.first, start, chunk.data(), chunk.size());
    }));
    if (pair.first->info.role == BERTH_ROLE_INPUT)
      for (const Match &earlier : std::span(found.data(), &pair))
        if (earlier.second == pair.second && model.areVariants(*earlier.first, *pair.first))
          model.keepValue(*earlier.first);
  }
  return {};
}

/// Whether it was saved beside the program's own tensors.
bool isExtra(const SafetensorsReader &file, std::string_view name) {
  return file.header().metadata.contains(keys::extra + std::string(name));
}

/// A tensor that nothing takes is most often a weight under another name, which then goes unset.
Status refuseExtra(const Model &model, const Shards &file) {
  std::set<std::string_view> known = {randomStateName};
  auto addNames = [&](const berth_tensor_info &tensor) {
    known.insert(tensor.aliases, tensor.aliases + tensor.alias_count);
    known.insert(tensor.name);
    if (tensor.role == BERTH_ROLE_INPUT)
      known.insert(tensor.slot);
  };
  for (const Binding &binding : model.bindings()) {
    addNames(binding.info);
    if (const QuantizedWeight *weight = model.quantizedWeightOf(binding))
      addNames(weight->source.info);
  }
  std::vector<std::string> extra;
  for (const auto &[name, stored] : file.tensors()) {
    bool isOfAnOptimizer =
        isCheckpoint(stored.file->header()) &&
        (name.starts_with("optimizer.") || known.contains(name.substr(0, name.rfind('.'))));
    if (!known.contains(name) && !isOfAnOptimizer && !isExtra(*stored.file, name))
      extra.emplace_back(name);
  }
  if (extra.empty())
    return {};
  std::string more = extra.size() > 1 ? " and " + std::to_string(extra.size() - 1) + " more" : "";
  std::string similar = withOtherPrefix(known, extra.front());
  std::string hint = similar.empty() ? "" : " (it has '" + similar + "')";
  return Status::error(BERTH_FILE_ERROR,
                       "'%s' holds '%s'%s, which the model lacks%s; to load the rest, give "
                       "--ignore-extra, ignore_extra=True or BERTH_LOAD_IGNORE_EXTRA",
                       file.path(), extra.front().c_str(), more.c_str(), hint.c_str());
}

Status requireKnown(const Model &model, const Shards &file, std::string_view name) {
  if (model.find(name))
    return {};
  return Status::error(BERTH_FILE_ERROR,
                       "'%s' is a checkpoint of another model, optimizer or set of options: it has "
                       "'%s', which this one lacks",
                       file.path(), std::string(name).c_str());
}

Status checkFingerprint(Model &model, const Shards &file, const Binding &binding,
                        const std::string &saved) {
  if (!model.hasValue(binding))
    return Status::error(BERTH_MISSING_TENSOR,
                         "'%s' leaves out frozen parameter '%s'; load the frozen weights first",
                         file.path(), binding.info.name);
  std::string own;
  BERTH_TRY(fingerprint(model, binding, file.files().front().header().text(keys::version), own));
  if (own == saved)
    return {};
  return Status::error(BERTH_FILE_ERROR,
                       "'%s' was trained over other frozen weights: its '%s' has the fingerprint "
                       "%s, and the model's has %s",
                       file.path(), binding.info.name, saved.c_str(), own.c_str());
}

/// Opens `path` and finds the tensors of `roles` as strictly as `mode` asks. `isOptional` says
/// which of them a partial file may lack.
template <typename IsOptional>
Status openAndMatch(const Model &model, const char *path, berth_roles roles, berth_load_mode mode,
                    IsOptional isOptional, Shards &outFile, std::vector<Match> &outFound) {
  if (mode > (BERTH_LOAD_PARTIAL | BERTH_LOAD_IGNORE_EXTRA))
    return Status::error(BERTH_INVALID_ARGUMENT, "%" PRIu32 " is not a berth_load_mode", mode);
  BERTH_TRY(openChecked(outFile, path));
  auto mayLack = [&](const Binding &b) { return mode & BERTH_LOAD_PARTIAL && isOptional(b); };
  BERTH_TRY(matchAll(model, outFile, roles, mayLack, outFound));
  if (!(mode & BERTH_LOAD_IGNORE_EXTRA))
    BERTH_TRY(refuseExtra(model, outFile));
  for (const SafetensorsReader &file : outFile.files())
    BERTH_TRY(roles ? verifyValues(file) : Status());
  return {};
}

} // namespace

Status openChecked(Shards &files, const char *path) {
  BERTH_TRY(files.open(path));
  for (const SafetensorsReader &file : files.files())
    BERTH_TRY(verifyHeader(file));
  return {};
}

Status keepFirstOfTie(const Shards &files, const char *weight, const char *name,
                      const Shards::Tensor *stored, const Shards::Tensor *&first) {
  first = first ? first : stored;
  if (!stored || stored == first)
    return {};
  bool isAlike = stored->stored->dtype == first->stored->dtype &&
                 stored->stored->shape == first->stored->shape;
  Status differs =
      Status::error(BERTH_FILE_ERROR,
                    "'%s' gives different values to the names of tied weight '%s', among them '%s'",
                    files.path(), weight, name);
  std::vector<char> other;
  size_t offset = 0;
  return !isAlike ? differs : sourceOf(*first).forEachChunk([&](std::span<const char> chunk) {
    other.resize(chunk.size());
    BERTH_TRY(
        stored->read(std::exchange(offset, offset + chunk.size()), other.data(), other.size()));
    return std::ranges::equal(chunk, other) ? Status() : differs;
  });
}

std::vector<const Binding *> bindingsOf(const Model &model, berth_roles roles) {
  std::vector<const Binding *> chosen;
  for (const Binding &binding : model.bindings())
    if (binding.info.role & roles && binding.info.role != BERTH_ROLE_CONSTANT &&
        binding.info.name != CallGroup::weightName)
      chosen.push_back(&binding);
  return chosen;
}

void narrowVariants(const Model &model, std::vector<const Binding *> &chosen,
                    const std::function<bool(const Binding &)> &isPreferred) {
  auto mayVary = [](const Binding *b) {
    return b->info.role & (BERTH_ROLE_INPUT | BERTH_ROLE_OUTPUT | BERTH_ROLE_SAVED);
  };
  std::vector<const Binding *> preferred;
  for (const Binding *binding : chosen)
    if (mayVary(binding) && isPreferred(*binding))
      preferred.push_back(binding);
  std::erase_if(chosen, [&](const Binding *binding) {
    auto isVariant = [&](const Binding *other) { return model.areVariants(*binding, *other); };
    return std::ranges::any_of(preferred, isVariant) && !isPreferred(*binding);
  });
}

Status loadCheckpoint(Model &model, const char *path, berth_roles roles, berth_load_mode mode) {
  Shards file;
  std::vector<Match> found;
  auto hasValue = [&](const Binding &binding) { return model.hasValue(binding); };
  BERTH_TRY(openAndMatch(model, path, roles, mode, hasValue, file, found));
  // An initializer must not silently stand in for a weight that a checkpoint left out.
  const auto &metadata = file.files().front().header().metadata;
  for (const Binding *binding : bindingsOf(model, roles))
    if (auto saved = metadata.find(std::string(keys::frozen) + binding->info.name);
        saved != metadata.end() && binding->info.has_initializer)
      BERTH_TRY(checkFingerprint(model, file, *binding, saved->second));
  return copyIn(model, found);
}

Status resumeCheckpoint(Model &model, const char *path) {
  auto opened = std::make_shared<Shards>();
  Shards &file = *opened;
  BERTH_TRY(openChecked(file, path));
  const SafetensorsReader &reader = file.files().front();
  auto metadata = reader.header().metadata;
  if (!isCheckpoint(reader.header()))
    return Status::error(BERTH_FILE_ERROR,
                         "'%s' is not a checkpoint of Berth's, so it can only be loaded as weights",
                         path);
  if (std::string rule = reader.header().text(keys::optimizer);
      !rule.empty() && rule != model.optimizer())
    return Status::error(BERTH_FILE_ERROR,
                         "'%s' was trained with the optimizer '%s', and this run has '%s'; resume "
                         "with the same one, or load only its weights",
                         path, rule.c_str(), model.optimizer());
  bool holdsMore = false;
  for (const auto &[name, stored] : file.tensors()) {
    const Binding *binding = model.find(name);
    holdsMore |= !binding || binding->info.role == BERTH_ROLE_FROZEN;
    if (!isExtra(reader, name))
      BERTH_TRY(requireKnown(model, file, name));
  }

  std::map<const Binding *, std::string> leftOut;
  for (const auto &[key, value] : metadata) {
    if (!key.starts_with(keys::frozen))
      continue;
    std::string name = key.substr(std::string_view(keys::frozen).size());
    BERTH_TRY(requireKnown(model, file, name));
    leftOut[model.find(name)] = value;
  }
  // A later release may add hyperparameters, whose first values must then change nothing.
  auto mayLack = [&](const Binding &binding) {
    return binding.info.role == BERTH_ROLE_HYPERPARAMETER ||
           (binding.info.role == BERTH_ROLE_FROZEN && leftOut.contains(&binding));
  };
  std::vector<Match> found;
  bool isMidGroup = file.find(CallGroup::totalsName) != nullptr;
  berth_roles roles = BERTH_ROLES_STATE & ~(isMidGroup ? 0 : BERTH_ROLE_ACCUMULATOR);
  BERTH_TRY(matchAll(model, file, roles, mayLack, found));
  for (const auto &[binding, saved] : leftOut)
    BERTH_TRY(checkFingerprint(model, file, *binding, saved));
  BERTH_TRY(verifyValues(reader));

  BERTH_TRY(copyIn(model, found));
  model.resumedFile = {holdsMore ? opened : nullptr, holdsMore ? &reader : nullptr};
  if (!isMidGroup)
    BERTH_TRY(model.group.clear());
  model.resumedToolMetadata = metadata;
  std::erase_if(model.resumedToolMetadata, [](const auto &e) { return !isOfATool(e.first); });
  std::erase_if(metadata, [](const auto &entry) { return isReserved(entry.first); });
  model.metadata = std::move(metadata);
  return {};
}

Status mapFrozenWeights(Model &model, const char *path, berth_load_mode mode) {
  if (model.target() != BERTH_TARGET_CPU)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "weights can be mapped only on the CPU; a GPU's must be loaded");
  if (!model.isExternal(BERTH_ROLE_FROZEN))
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "frozen weights lie in the model's block; to map them, create the model "
                         "with BERTH_ROLE_FROZEN in external_roles");
  Shards file;
  std::vector<Match> found;
  auto any = [](const Binding &) { return true; };
  BERTH_TRY(openAndMatch(model, path, BERTH_ROLE_FROZEN, mode, any, file, found));

  for (const Match &pair : found)
    if (toQuantize(model, pair))
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "'%s' holds '%s' unquantized, so it cannot be mapped; load it and save "
                           "the frozen weights once, and map that file",
                           file.path(), pair.first->info.name);

  std::map<const SafetensorsReader *, std::shared_ptr<char>> mappings;
  std::vector<std::shared_ptr<char>> storages;
  for (auto [binding, tensor] : found) {
    uint64_t offset = tensor->file->offsetInFile(*tensor->stored);
    if (offset % elementBytes(binding->info.dtype) != 0) {
      storages.emplace_back(new char[binding->info.bytes], [](const char *own) { delete[] own; });
      BERTH_TRY(tensor->read(0, storages.back().get(), binding->info.bytes));
      continue;
    }
    std::shared_ptr<char> &mapping = mappings[tensor->file];
    if (!mapping)
      BERTH_TRY(tensor->file->map(mapping));
    storages.emplace_back(mapping, mapping.get() + offset);
  }
  for (size_t i = 0; i < found.size(); ++i) {
    model.keep(storages[i]);
    BERTH_TRY(model.bind(found[i].first->info.name, storages[i].get(), found[i].first->info.bytes));
  }
  return {};
}

Status setMetadata(Model &model, const char *key, const char *value) {
  if (!key)
    model.metadata.clear();
  else if (isReserved(key) && !isOfATool(key))
    return Status::error(BERTH_INVALID_ARGUMENT, "the metadata key '%s' is reserved", key);
  else if (value)
    model.metadata[key] = value;
  else
    model.metadata.erase(key);
  return {};
}

} // namespace berth::runtime
