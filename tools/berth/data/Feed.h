// Feed: how the tensors of one data file fill the inputs of one entry.

#pragma once

#include "tools/berth/data/Conversion.h"
#include "tools/berth/train/LoadedModel.h"

namespace berth::driver::data {

using training::Extents;
using training::LoadedModel;

struct Feed {
  struct Input {
    const build::Port *info;
    const runtime::StoredTensor *stored;
    /// In a full batch of this file.
    Extents shape = {};

    int64_t rows() const { return shape.empty() ? 1 : shape[0]; }
    int64_t storedRows() const { return stored->shape.empty() ? 1 : stored->shape[0]; }
    /// Whether each batch takes all its rows.
    bool isWhole() const { return storedRows() == rows(); }
    /// Such as "batch"; empty if that axis is fixed.
    llvm::StringRef firstAxis() const {
      return info->axes.empty() ? llvm::StringRef() : info->axes[0];
    }
    Conversion from(const runtime::SafetensorsReader &file) const {
      return {file, info->slot, *stored, info->dtype};
    }
  };

  /// Or why the file does not suit the entry, as far as that can be told before the build. With
  /// `mayBeShort`, it may have fewer rows than a fixed batch.
  static llvm::Expected<Feed> match(const runtime::SafetensorsReader &file,
                                    const build::Signature &entry, bool mayBeShort = false);
  /// Finds the shapes and the counts, which takes the model, and changes its sizes.
  llvm::Error fit(const runtime::SafetensorsReader &file, LoadedModel &model);

  /// Sets the model's sizes for a batch of `count` samples, if the entry can take one.
  llvm::Error setShapes(int64_t count, LoadedModel &model) const;

  const build::Signature *entry;
  std::vector<Input> inputs = {};
  /// The file has `samples`, and a full batch `taken`.
  int64_t samples = 1;
  int64_t taken = 1;
};

} // namespace berth::driver::data
