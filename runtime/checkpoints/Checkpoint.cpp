// Reads a model's tensors from safetensors files, through a small buffer.
// docs/reference/checkpoints.md defines the format. Every file is checked before the model changes.

#include "runtime/checkpoints/Checkpoint.h"

#include "runtime/checkpoints/WeightFile.h"
#include "runtime/files/TensorInfo.h"
#include "runtime/model/Quantizer.h"

#include <algorithm>
#include <cinttypes>
#include <list>
#include <set>
#include <utility>

namespace berth::runtime {
namespace {

struct Match {
  const Binding *binding;
  StoredValue value;
};

/// A file, and what it has for the model.
struct Offer {
  WeightFile file;
  std::vector<Match> found;
  /// A quantized weight's codes and scales are here, even if they are made from what is found.
  std::set<const Binding *> filled;
};

bool isReserved(std::string_view key) { return key == "format" || key.starts_with("berth."); }

/// The driver and Python set these through the C API.
bool isOfATool(std::string_view key) {
  return key.starts_with("berth.driver.") || key.starts_with("berth.torch.");
}

/// Those of the roles, but of an input's variants only those whose shape the file has, if any.
std::vector<const Binding *> wantedFrom(const Model &model, const WeightFile &file,
                                        berth_roles roles) {
  std::vector<const Binding *> wanted = bindingsOf(model, roles);
  narrowVariants(model, wanted, [&](const Binding &binding) {
    const Shards::Tensor *stored = file.findByOwnName(binding.info, binding.info.name);
    return stored && std::ranges::equal(stored->stored->shape, model.shapeOf(binding).axes());
  });
  return wanted;
}

/// What a file has for a quantized weight, unless it has the codes and scales.
const Binding *unquantized(const Model &model, const Binding *binding) {
  const QuantizedWeight *weight = model.quantizedWeightOf(*binding);
  return weight ? &weight->source : binding;
}

bool isUnquantized(const Model &model, const Binding &binding) {
  return model.quantizedWeightOf(binding) && unquantized(model, &binding) == &binding;
}

Status match(const Model &model, berth_roles roles, Offer &offer) {
  for (const Binding *binding : wantedFrom(model, offer.file, roles)) {
    std::optional<StoredValue> value;
    const Binding *sought = binding;
    BERTH_TRY(offer.file.find(sought->info, model.shapeOf(*sought).axes(), value));
    if (!value && model.quantizedWeightOf(*binding)) {
      sought = unquantized(model, binding);
      BERTH_TRY(offer.file.find(sought->info, shapeOf(sought->info), value));
    }
    if (!value)
      continue;
    offer.filled.insert(binding);
    // A weight's codes and scales follow each other.
    if (offer.found.empty() || offer.found.back().binding != sought)
      offer.found.push_back({sought, std::move(*value)});
  }
  return {};
}

/// Each file must hold some tensor of the roles, and together all that `mayLack` does not excuse.
template <typename MayLack>
Status requireAll(const Model &model, const std::list<Offer> &offers, berth_roles roles,
                  MayLack mayLack) {
  auto report = [&](const WeightFile &file, std::vector<const Binding *> missing) {
    for (const Binding *&binding : missing)
      binding = unquantized(model, binding);
    missing.erase(std::unique(missing.begin(), missing.end()), missing.end());
    return missing.empty() ? Status() : file.reportMissing(missing[0]->info, missing.size() - 1);
  };
  std::vector<const Binding *> missing = wantedFrom(model, offers.front().file, roles);
  std::erase_if(missing, [&](const Binding *binding) {
    auto fills = [&](const Offer &offer) { return offer.filled.contains(binding); };
    return std::ranges::any_of(offers, fills) || mayLack(*binding);
  });
  for (const Offer &offer : offers)
    if (!missing.empty() && offer.file.shouldHold(unquantized(model, missing[0])->info))
      return report(offer.file, missing);
  BERTH_TRY(report(offers.front().file, missing));
  for (const Offer &offer : offers)
    if (offer.found.empty())
      BERTH_TRY(report(offer.file, wantedFrom(model, offer.file, roles)));
  return {};
}

Status requireStorage(const Model &model, std::span<const Match> found, berth_roles roles) {
  for (const Match &each : found)
    if (each.binding->info.role & roles && !isUnquantized(model, *each.binding))
      BERTH_TRY(model.requireStorage(*each.binding));
  return {};
}

/// Whether steps can read it where the file has it. Storage that the caller has bound must be
/// filled.
bool staysInFile(const Model &model, const Match &match) {
  const berth_tensor_info &tensor = match.binding->info;
  if (tensor.space != BERTH_SPACE_FILE || tensor.role != BERTH_ROLE_FROZEN ||
      !match.value.verbatim())
    return false;
  const Home &home = model.mover.homes.of(match.binding);
  return !model.isExternal(tensor.role) || !home.exists() ||
         (home.file && !home.file->isWritable());
}

Status copyIn(Model &model, std::span<const Match> found, berth_roles roles) {
  for (const Match &each : found) {
    const Binding &binding = *each.binding;
    if (!(binding.info.role & roles) && binding.info.space == BERTH_SPACE_DEVICE)
      continue;
    if (staysInFile(model, each)) {
      const auto &[file, stored] = *each.value.verbatim()->tensor;
      BERTH_TRY(model.bindFile(binding.info.name, file->handle(), file->offsetInFile(*stored),
                               std::string("'") + file->path() + "'"));
      continue;
    }
    std::optional<Quantizer> quantizer;
    if (isUnquantized(model, binding))
      quantizer.emplace(model, *model.quantizedWeightOf(binding));
    size_t offset = 0;
    BERTH_TRY(each.value.source().forEachChunk([&](std::span<const char> chunk) {
      size_t start = std::exchange(offset, offset + chunk.size());
      return quantizer ? quantizer->append(chunk.data(), chunk.size())
                       : model.writePart(binding, start, chunk.data(), chunk.size());
    }));
    if (binding.info.role == BERTH_ROLE_INPUT)
      for (const Match &earlier : std::span(found.data(), &each))
        if (earlier.value.parts[0].tensor == each.value.parts[0].tensor &&
            model.areVariants(*earlier.binding, binding))
          model.keepValue(*earlier.binding);
  }
  return {};
}

std::shared_ptr<char> allocateFor(const Binding &binding) {
  return {new char[binding.info.bytes], [](const char *own) { delete[] own; }};
}

/// A frozen weight that is converted, assembled or misaligned gets memory of its own.
Status mapIn(Model &model, std::span<const Match> found) {
  std::map<const SafetensorsReader *, std::shared_ptr<char>> mappings;
  for (const auto &[binding, value] : found) {
    if (binding->info.role != BERTH_ROLE_FROZEN || binding->info.space != BERTH_SPACE_DEVICE)
      continue;
    const Shards::Tensor &tensor = *value.parts[0].tensor;
    uint64_t offset = tensor.file->offsetInFile(*tensor.stored);
    std::shared_ptr<char> storage;
    if (value.verbatim() && offset % elementBytes(value.dtype) == 0) {
      std::shared_ptr<char> &mapping = mappings[tensor.file];
      if (!mapping)
        BERTH_TRY(tensor.file->map(mapping));
      storage = {mapping, mapping.get() + offset};
    } else {
      storage = allocateFor(*binding);
      char *next = storage.get();
      BERTH_TRY(value.source().forEachChunk([&](std::span<const char> chunk) {
        next = std::ranges::copy(chunk, next).out;
        return Status();
      }));
    }
    model.keep(storage);
    BERTH_TRY(model.bind(binding->info.name, storage.get(), binding->info.bytes));
  }
  return {};
}

Status refuseToMapUnquantized(const Model &model, const Offer &offer) {
  for (const Match &each : offer.found)
    if (isUnquantized(model, *each.binding))
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "'%s' holds '%s' unquantized, so it cannot be mapped; load it and save "
                           "the frozen weights once, and map that file",
                           offer.file.path(), each.binding->info.name);
  return {};
}

Status checkMode(const Model &model, berth_load_mode mode) {
  if (mode > (BERTH_LOAD_PARTIAL | BERTH_LOAD_IGNORE_EXTRA | BERTH_LOAD_MAP))
    return Status::error(BERTH_INVALID_ARGUMENT, "%" PRIu32 " is not a berth_load_mode", mode);
  if (mode & BERTH_LOAD_MAP && model.target() != BERTH_TARGET_CPU)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "weights can be mapped only on the CPU; a GPU's must be loaded");
  if (mode & BERTH_LOAD_MAP && !model.isExternal(BERTH_ROLE_FROZEN))
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "frozen weights lie in the model's block; to map them, create the model "
                         "with BERTH_ROLE_FROZEN in external_roles");
  return {};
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

/// An initializer must not silently stand in for a weight that a checkpoint left out.
Status checkLeftOut(Model &model, const Shards &file, berth_roles roles) {
  const auto &metadata = file.files().front().header().metadata;
  for (const Binding *binding : bindingsOf(model, roles))
    if (auto saved = metadata.find(std::string(keys::frozen) + binding->info.name);
        saved != metadata.end() && binding->info.has_initializer)
      BERTH_TRY(checkFingerprint(model, file, *binding, saved->second));
  return {};
}

} // namespace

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

Status loadFiles(Model &model, std::span<const char *const> paths, berth_roles roles,
                 berth_load_mode mode) {
  BERTH_TRY(checkMode(model, mode));
  std::vector<Layout> layouts;
  if (roles == 0 || roles & BERTH_ROLES_WEIGHTS)
    BERTH_TRY(parseLayouts(model.compiled().layouts, layouts));
  std::vector<const berth_tensor_info *> tensors = loadableTensors(model.compiled());
  std::list<Offer> offers;
  for (const char *path : paths) {
    Offer &offer = offers.emplace_back();
    BERTH_TRY(offer.file.open(path));
    BERTH_TRY(offer.file.recognize(layouts, tensors));
    BERTH_TRY(match(model, roles, offer));
  }

  berth_roles mapped = mode & BERTH_LOAD_MAP ? roles & BERTH_ROLE_FROZEN : 0;
  auto belongsInNoFile = [&](const Binding &binding) {
    return std::ranges::all_of(offers, [&](const Offer &offer) {
      return offer.file.isKnownToLack(unquantized(model, &binding)->info);
    });
  };
  BERTH_TRY(requireAll(model, offers, roles, [&](const Binding &binding) {
    bool isMapped = binding.info.role & mapped;
    if (mode & BERTH_LOAD_PARTIAL)
      return model.hasValue(binding) || isMapped;
    return belongsInNoFile(binding) &&
           (model.hasValue(binding) || (isMapped && binding.info.has_initializer));
  }));
  for (const Offer &offer : offers) {
    if (!(mode & BERTH_LOAD_IGNORE_EXTRA))
      BERTH_TRY(offer.file.refuseStrangers());
    if (mapped)
      BERTH_TRY(refuseToMapUnquantized(model, offer));
    BERTH_TRY(requireStorage(model, offer.found, ~mapped));
    for (const SafetensorsReader &file : offer.file.shards().files())
      BERTH_TRY(roles ? verifyValues(file) : Status());
  }

  // What the program carries for want of a file has no pages to map.
  for (const Binding *binding : bindingsOf(model, mapped)) {
    if (model.hasValue(*binding) || binding->initializer.kind == Initializer::None ||
        std::ranges::none_of(
            offers, [&](const Offer &offer) { return offer.file.isKnownToLack(binding->info); }))
      continue;
    std::shared_ptr<char> storage = allocateFor(*binding);
    model.keep(storage);
    BERTH_TRY(model.bind(binding->info.name, storage.get(), binding->info.bytes));
    BERTH_TRY(model.initialize(*binding));
  }
  for (const Offer &offer : offers) {
    BERTH_TRY(checkLeftOut(model, offer.file.shards(), roles & ~mapped));
    BERTH_TRY(mapped ? mapIn(model, offer.found) : Status());
    BERTH_TRY(copyIn(model, offer.found, ~mapped));
  }
  return {};
}

Status resumeCheckpoint(Model &model, const char *path) {
  auto opened = std::make_shared<std::list<Offer>>(1);
  Offer &offer = opened->front();
  BERTH_TRY(offer.file.open(path));
  const Shards &file = offer.file.shards();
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
    // Version 1 left out what a model held in types that it lacked, and so could not use.
    bool isNewer = reader.header().text(keys::version) == "1" &&
                   (binding.info.dtype == BERTH_F16 || binding.info.dtype == BERTH_U8);
    return binding.info.role == BERTH_ROLE_HYPERPARAMETER || isNewer ||
           (binding.info.role == BERTH_ROLE_FROZEN && leftOut.contains(&binding));
  };
  bool isMidGroup = file.find(CallGroup::totalsName) != nullptr;
  berth_roles roles = BERTH_ROLES_STATE & ~(isMidGroup ? 0 : BERTH_ROLE_ACCUMULATOR);
  BERTH_TRY(match(model, roles, offer));
  BERTH_TRY(requireAll(model, *opened, roles, mayLack));
  for (const auto &[binding, saved] : leftOut)
    BERTH_TRY(checkFingerprint(model, file, *binding, saved));
  BERTH_TRY(verifyValues(reader));

  BERTH_TRY(requireStorage(model, offer.found, roles));
  BERTH_TRY(copyIn(model, offer.found, roles));
  model.resumedFile = {holdsMore ? opened : nullptr, holdsMore ? &reader : nullptr};
  if (!isMidGroup)
    BERTH_TRY(model.group.clear());
  model.resumedToolMetadata = metadata;
  std::erase_if(model.resumedToolMetadata, [](const auto &e) { return !isOfATool(e.first); });
  std::erase_if(metadata, [](const auto &entry) { return isReserved(entry.first); });
  model.metadata = std::move(metadata);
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
