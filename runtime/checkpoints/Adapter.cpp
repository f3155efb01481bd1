// Writes an adapter as the folder that its library loads. The program's layout names the files and
// the tensors.

#include "runtime/checkpoints/Checkpoint.h"

#include "runtime/checkpoints/Checksums.h"
#include "runtime/checkpoints/Flaws.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>

namespace berth::runtime {
namespace {

struct Stored {
  const Binding *binding;
  const std::string *name;
};

/// Widest elements first, so that each tensor is aligned for readers that map the file.
Status listTensors(const Model &model, const Layout &layout, std::vector<Stored> &outTensors) {
  for (const auto &[weight, parts] : layout.weights) {
    const Binding *binding = model.find(weight);
    if (!binding || parts[0].region)
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "the adapter's '%s' cannot be saved, since the model holds it quantized "
                           "or in another form; quantize without it",
                           parts[0].name.c_str());
    BERTH_TRY(model.requireValue(*binding));
    outTensors.push_back({binding, &parts[0].name});
  }
  std::ranges::sort(outTensors, {}, [](const Stored &tensor) {
    auto bytes = static_cast<int>(elementBytes(tensor.binding->info.dtype));
    return std::pair(-bytes, std::string_view(*tensor.name));
  });
  return {};
}

Status refuseToLose(const std::string &path, const SafetensorsHeader &header) {
  if (isAbsentOrEmpty(path.c_str()))
    return {};
  SafetensorsReader replaced;
  if (Status status = replaced.open(path.c_str()); !status.ok())
    return Status::error(BERTH_FILE_ERROR, "will not replace a file that is no adapter: %s",
                         status.message());
  for (const auto &[name, stored] : replaced.header().tensors)
    if (auto own = header.tensors.find(name);
        own == header.tensors.end() || own->second.shape != stored.shape)
      return Status::error(BERTH_FILE_ERROR,
                           "saving would lose '%s', which '%s' holds and the new adapter would "
                           "not; save in another folder, or remove that file first",
                           name.c_str(), path.c_str());
  return {};
}

} // namespace

Status findAdapter(std::span<const Layout> layouts, const Layout *&outLayout) {
  auto hasAdapter = [](const Layout &layout) { return layout.adapter.has_value(); };
  auto found = std::ranges::find_if(layouts, hasAdapter);
  if (found == layouts.end())
    return Status::error(
        BERTH_INVALID_ARGUMENT,
        "the model has no adapter to save; export a PEFT model that has one, whose "
        "file holds its parameters as they are");
  outLayout = &*found;
  return {};
}

Status saveAdapter(Model &model, const char *folder, berth_save_flags flags) {
  BERTH_TRY(checkSaveFlags(flags));
  std::vector<Layout> layouts;
  BERTH_TRY(parseLayouts(model.compiled().layouts, layouts));
  const Layout *layout = nullptr;
  BERTH_TRY(findAdapter(layouts, layout));
  const Layout::Adapter &adapter = *layout->adapter; // NOLINT(bugprone-unchecked-optional-access)
  std::vector<Stored> tensors;
  BERTH_TRY(listTensors(model, *layout, tensors));

  SafetensorsHeader header;
  header.metadata["format"] = "pt";
  uint64_t end = 0;
  for (auto [binding, name] : tensors) {
    std::span<const int64_t> shape = shapeOf(binding->info);
    header.tensors[*name] = {dtypeName(binding->info.dtype),
                             {shape.begin(), shape.end()},
                             end,
                             end + binding->info.bytes};
    end += binding->info.bytes;
  }
  std::string weightsPath = std::string(folder) + "/" + adapter.weightsFile;
  if (!(flags & BERTH_SAVE_OVERWRITE))
    BERTH_TRY(refuseToLose(weightsPath, header));

  BERTH_TRY(makeFolder(folder));
  AtomicFile weights;
  BERTH_TRY(weights.open(weightsPath.c_str()));
  BERTH_TRY(appendSafetensorsHeader(weights, header));
  for (const Stored &tensor : tensors) {
    const berth_tensor_info &info = tensor.binding->info;
    Flaws flaws;
    BERTH_TRY(ByteSource::of(model, *tensor.binding).forEachChunk([&](std::span<const char> chunk) {
      flaws.scan(chunk, dtypeName(info.dtype));
      return weights.append(chunk.data(), chunk.size());
    }));
    if (flaws.any() && info.role == BERTH_ROLE_TRAINABLE)
      return flaws.refusal(info.name, folder);
  }
  AtomicFile settings;
  BERTH_TRY(settings.open((std::string(folder) + "/" + adapter.settingsFile).c_str()));
  BERTH_TRY(settings.append(adapter.settingsText.data(), adapter.settingsText.size()));
  BERTH_TRY(weights.commit());
  return settings.commit();
}

} // namespace berth::runtime
