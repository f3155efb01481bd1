// Writes a checkpoint. A first pass over the tensors takes their checksums, and finds whether the
// file that would be replaced holds anything that must not be lost.

#include "runtime/checkpoints/Checkpoint.h"

#include "runtime/checkpoints/Checksums.h"
#include "runtime/checkpoints/Flaws.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <cstring>

namespace berth::runtime {
namespace {

class Saver {
public:
  Saver(Model &model, const char *path, const berth_save_options &options)
      : model(model), path(path), options(options) {}

  Status run() {
    AtomicFile file;
    BERTH_TRY(file.open(path));
    BERTH_TRY(chooseTensors());
    BERTH_TRY(openReplaced());
    if (replaced && !(options.flags & BERTH_SAVE_OVERWRITE))
      for (const auto &[name, stored] : replaced->header().tensors)
        BERTH_TRY(keepOrRefuse(name, stored));

    // Widest elements first, so that each tensor is aligned for readers that map the file.
    std::vector<std::pair<std::string, Part>> ordered(parts.begin(), parts.end());
    std::ranges::sort(ordered, [](const auto &a, const auto &b) {
      return std::pair(b.second.elementBytes(), a.first) <
             std::pair(a.second.elementBytes(), b.first);
    });
    uint64_t end = 0;
    for (auto &[name, part] : ordered) {
      BERTH_TRY(inspect(name, part));
      part.stored.begin = end;
      part.stored.end = end += part.source.bytes;
      header.tensors[name] = part.stored;
    }
    BERTH_TRY(describe());

    BERTH_TRY(appendSafetensorsHeader(file, header));
    for (const auto &[name, part] : ordered)
      BERTH_TRY(part.source.forEachChunk(
          [&](std::span<const char> chunk) { return file.append(chunk.data(), chunk.size()); }));
    return file.commit();
  }

private:
  struct Part {
    StoredTensor stored;
    ByteSource source;
    berth_roles role = 0; ///< None for an extra tensor.

    size_t elementBytes() const {
      size_t bytes = source.bytes;
      for (int64_t size : stored.shape)
        bytes /= static_cast<size_t>(std::max<int64_t>(size, 1));
      return bytes;
    }
  };

  Status add(const Binding &binding) {
    BERTH_TRY(model.requireValue(binding));
    const berth_tensor_info &tensor = binding.info;
    Sizes::Shape shape = model.shapeOf(binding);
    parts[tensor.name] = {{dtypeName(tensor.dtype), {shape.axes().begin(), shape.axes().end()}},
                          ByteSource::of(model, binding),
                          tensor.role};
    return {};
  }

  Status add(const berth_extra_tensor &tensor) {
    if (!tensor.name)
      return Status::error(BERTH_INVALID_ARGUMENT, "an extra tensor has no name");
    if (const Binding *binding = model.find(tensor.name))
      return add(*binding);
    StoredTensor stored = {tensor.dtype ? tensor.dtype : "", {}, 0, tensor.bytes};
    if (stored.dtype.empty() || (tensor.rank && !tensor.shape) || (tensor.bytes && !tensor.data))
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "extra tensor '%s' lacks its type, shape or data", tensor.name);
    stored.shape.assign(tensor.shape, tensor.shape + tensor.rank);
    BERTH_TRY(checkSize(tensor.name, stored));
    parts[tensor.name] = {
        stored, {tensor.bytes, [&tensor](size_t offset, void *out, size_t bytes) {
                   std::memcpy(out, static_cast<const char *>(tensor.data) + offset, bytes);
                   return Status();
                 }}};
    return {};
  }

  Status chooseTensors() {
    // Between groups, a checkpoint holds nothing that depends on their size or on the ranks.
    int64_t pending = 0;
    BERTH_TRY(model.group.pending(pending));
    std::vector<const Binding *> chosen =
        bindingsOf(model, options.roles & ~(pending ? 0 : BERTH_ROLE_ACCUMULATOR));
    narrowVariants(model, chosen, [&](const Binding &binding) { return model.hasValue(binding); });
    for (const Binding *binding : chosen)
      BERTH_TRY(add(*binding));
    for (const berth_extra_tensor &tensor : std::span(options.extra, options.extra_count))
      BERTH_TRY(add(tensor));
    if (options.extra || !model.resumedFile || !(options.roles & BERTH_ROLE_TRAINABLE))
      return {};

    // A run goes on with what its checkpoint held, whether or not it uses that.
    const SafetensorsReader &file = *model.resumedFile;
    for (const auto &[name, stored] : file.header().tensors)
      if (const Binding *binding = model.find(name); !binding)
        parts[name] = {stored, ByteSource::of(file, stored)};
      else if (binding->info.role == BERTH_ROLE_FROZEN)
        BERTH_TRY(add(*binding));
    return {};
  }

  Status openReplaced() {
    if (isAbsentOrEmpty(path))
      return {};
    Status status = replaced.emplace().open(path);
    if (status.ok())
      return {};
    replaced.reset();
    if (options.flags & BERTH_SAVE_OVERWRITE)
      return {};
    return Status::error(BERTH_FILE_ERROR, "will not replace a file that is no checkpoint: %s",
                         status.message());
  }

  /// State of an update, or of an optimizer that the weight's new value has left behind.
  bool isSuperseded(const std::string &name, const Binding *binding) const {
    if (binding)
      return name == randomStateName ||
             !(binding->info.role & (BERTH_ROLES_WEIGHTS | BERTH_ROLE_OPTIMIZER));
    std::string owner = name.substr(0, name.rfind('.'));
    return name == randomStateName || name.starts_with("optimizer.") ||
           name.starts_with("berth.") || parts.contains(owner) || model.find(owner);
  }

  Status keepOrRefuse(const std::string &name, const StoredTensor &stored) {
    const Binding *binding = model.find(name);
    bool isOurs = isCheckpoint(replaced->header());
    if (auto part = parts.find(binding ? binding->info.name : name); part != parts.end()) {
      if (part->second.stored.shape == stored.shape || !part->second.role)
        return {};
    } else if (isOurs && isSuperseded(name, binding)) {
      return {};
    } else if (isOurs && binding && binding->info.role == BERTH_ROLE_FROZEN &&
               model.hasValue(*binding)) {
      std::string theirs;
      std::string ours;
      BERTH_TRY(checksumOf(ByteSource::of(*replaced, stored), theirs));
      BERTH_TRY(checksumOf(ByteSource::of(model, *binding), ours));
      if (ours == theirs)
        return add(*binding);
    }
    return Status::error(BERTH_FILE_ERROR,
                         "saving would lose '%s', which '%s' holds and the new checkpoint would "
                         "not; save under another name, or remove that file first",
                         name.c_str(), path);
  }

  Status inspect(const std::string &name, const Part &part) {
    Checksum sum;
    Flaws flaws;
    BERTH_TRY(part.source.forEachChunk([&](std::span<const char> chunk) {
      sum.add(chunk);
      flaws.scan(chunk, part.stored.dtype);
      return Status();
    }));
    header.metadata[keys::checksumOf + name] = sum.text();
    if (!part.role)
      header.metadata[keys::extra + name] = "";
    if (!flaws.any() || !(part.role & (BERTH_ROLES_WEIGHTS | BERTH_ROLE_OPTIMIZER)))
      return {};

    // A mask may hold infinities from the start, so only what the replaced file lacks is a flaw.
    bool isWorse =
        options.flags & BERTH_SAVE_NO_NAN && part.role == BERTH_ROLE_TRAINABLE && flaws.hasNan;
    if (const StoredTensor *stored = replaced ? replaced->find(name) : nullptr) {
      Flaws old;
      BERTH_TRY(ByteSource::of(*replaced, *stored).forEachChunk([&](std::span<const char> chunk) {
        old.scan(chunk, stored->dtype);
        return Status();
      }));
      isWorse |= !old.any() || (flaws.hasNan && !old.hasNan);
    }
    return isWorse ? flaws.refusal(name.c_str(), path) : Status();
  }

  Status describe() {
    header.metadata.insert(model.metadata.begin(), model.metadata.end());
    header.metadata["format"] = "pt"; // Hugging Face asks for it.
    header.metadata[keys::version] = checkpointVersion;
    if (options.roles & BERTH_ROLE_OPTIMIZER)
      header.metadata[keys::optimizer] = model.optimizer();
    for (const Binding *binding : bindingsOf(model, BERTH_ROLE_FROZEN))
      if (std::string name = binding->info.name; model.hasValue(*binding) && !parts.contains(name))
        BERTH_TRY(
            fingerprint(model, *binding, checkpointVersion, header.metadata[keys::frozen + name]));
    header.metadata[keys::headerChecksum] = checksumOf(header);
    return {};
  }

  Model &model;
  const char *path;
  const berth_save_options &options;
  std::map<std::string, Part, std::less<>> parts;
  std::optional<SafetensorsReader> replaced;
  SafetensorsHeader header;
};

} // namespace

Status checkSaveFlags(berth_save_flags flags) {
  if (flags <= (BERTH_SAVE_OVERWRITE | BERTH_SAVE_NO_NAN))
    return {};
  return Status::error(BERTH_INVALID_ARGUMENT, "%u is not a set of berth_save_flags", flags);
}

Status saveCheckpoint(Model &model, const char *path, const berth_save_options &options) {
  BERTH_TRY(checkSaveFlags(options.flags));
  if (options.extra_count && !options.extra)
    return Status::error(BERTH_INVALID_ARGUMENT, "'extra' is null");
  return Saver(model, path, options).run();
}

} // namespace berth::runtime
