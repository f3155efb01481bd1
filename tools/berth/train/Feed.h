// Feed: how the tensors of one data file fill the inputs of one entry.

#pragma once

#include "runtime/files/Safetensors.h"
#include "tools/berth/train/LoadedModel.h"

namespace berth::driver::training {

struct Feed {
  struct Input {
    const berth_tensor_info *info;
    const runtime::StoredTensor *stored;
    /// In a full batch of this file.
    Extents shape = {};

    int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
    int64_t storedRows() const { return stored->shape.empty() ? 1 : stored->shape[0]; }
    /// Whether each batch takes all its rows.
    bool isWhole() const { return storedRows() == rows(); }
    /// Such as "batch"; empty if that axis is fixed.
    llvm::StringRef firstAxis() const { return info->axes ? info->axes[0] : nullptr; }
  };

  /// Or why the file does not suit the entry. It changes the model's sizes.
  static llvm::Expected<Feed> of(const runtime::SafetensorsReader &file,
                                 const berth_entry_info &entry, LoadedModel &model);

  /// Sets the model's sizes for a batch of `count` samples, if the entry can take one.
  llvm::Error setShapes(int64_t count, LoadedModel &model) const;

  const berth_entry_info *entry;
  std::vector<Input> inputs = {};
  /// The file has `samples`, and a full batch `taken`.
  int64_t samples = 1;
  int64_t taken = 1;
};

} // namespace berth::driver::training
