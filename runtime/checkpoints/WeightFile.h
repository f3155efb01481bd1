// WeightFile: which tensors of a file, or of its shards, fill which of a model's. The runtime, the
// driver and Python all ask this.

#pragma once

#include "runtime/checkpoints/StoredValue.h"

#include <set>

namespace berth::runtime {

class WeightFile {
public:
  /// Also refuses a checkpoint of a later version, or whose header is damaged. Until `recognize`,
  /// tensors must have the model's own names and types.
  Status open(const char *path);
  /// Chooses the layout that explains the most of the file, if any beats the model's own names, and
  /// lets floats convert. Refuses an adapter that is not whole, or has other settings. `tensors`
  /// and `otherNames` are all that the model has. All that is given must outlive this.
  Status recognize(std::span<const Layout> layouts,
                   std::span<const berth_tensor_info *const> tensors,
                   std::span<const char *const> otherNames = {});

  const Shards &shards() const { return files; }
  const char *path() const { return files.path(); }

  /// Leaves `outValue` empty if the file has the tensor under none of its names.
  Status find(const berth_tensor_info &tensor, std::span<const int64_t> shape,
              std::optional<StoredValue> &outValue) const;
  /// Null if there is none. Data files usually name an input without its entry.
  const Shards::Tensor *findByOwnName(const berth_tensor_info &tensor, std::string_view name) const;

  /// Whether the file has a layout, and files of that layout have the tensor.
  bool shouldHold(const berth_tensor_info &tensor) const {
    return layout && layout->weights.contains(tensor.name);
  }
  /// Whether it has one, and they do not.
  bool isKnownToLack(const berth_tensor_info &tensor) const {
    return layout && !shouldHold(tensor);
  }
  Status reportMissing(const berth_tensor_info &tensor, size_t others) const;
  /// A tensor that nothing takes is most often a weight under another name, which then goes unset.
  Status refuseStrangers() const;

private:
  /// By a stored tensor's name, a weight that it goes into; empty if it is unused.
  using Claims = std::map<std::string_view, std::string_view>;

  Claims claimsOf(const Layout &candidate) const;
  Status choose(std::span<const Layout> layouts);
  Status checkSettings(const Layout::Adapter &adapter) const;
  Status checkType(const berth_tensor_info &tensor, std::string_view name,
                   const StoredTensor &stored, std::span<const int64_t> shape) const;
  Status assemble(const berth_tensor_info &tensor, std::span<const int64_t> shape,
                  const Layout::Parts &parts, StoredValue &outValue) const;
  Status keepFirstOfTie(const berth_tensor_info &tensor, StoredValue value,
                        std::optional<StoredValue> &first) const;

  Shards files;
  bool converts = false;
  const Layout *layout = nullptr;
  Claims claims;
  std::set<std::string_view> ownNames;
};

/// Whether it was saved beside the program's own tensors.
bool isExtra(const SafetensorsReader &file, std::string_view name);

/// Those that a file can fill: the bindings, and the weights that are quantized as they load.
std::vector<const berth_tensor_info *> loadableTensors(const berth_program &program);

} // namespace berth::runtime
