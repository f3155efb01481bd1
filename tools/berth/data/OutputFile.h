// OutputFile: gathers an entry's outputs for all batches in one safetensors file.
//
// Every shape is known beforehand, so each batch goes straight to its place, and only one is ever
// in memory.

#pragma once

#include "tools/berth/data/DataSet.h"
#include "tools/berth/data/Tally.h"

namespace berth::driver::data {

class OutputFile {
public:
  explicit OutputFile(LoadedModel &model) : model(model) {}

  /// One that holds any other tensors is not to be replaced.
  static llvm::Error refuseToReplace(const std::string &path);

  /// Finds the shapes. It changes the model's sizes.
  llvm::Error layOut(const DataSet &data);
  /// "logits F32[20, 10], ..."
  std::string contents() const;

  llvm::Error open(const std::string &path);
  /// After each batch has run, in order.
  llvm::Error add(const build::Signature &entry);
  /// Until then there is no file.
  llvm::Error commit(const Tally &tally);

private:
  struct Tensor {
    std::string name;
    berth_dtype dtype;
    /// Where the batches follow each other. Without one, it is a scalar that a tally joins.
    std::optional<size_t> axis;
    /// Whether that axis is a new one, with a position for each batch.
    bool isStacked = false;
    Extents shape = {};
    int64_t filled = 0; ///< Along `axis`.
    uint64_t offset = 0;
  };

  llvm::Expected<Extents> shapeOfPart(const Tensor &tensor, const build::Signature &entry);
  llvm::Error writePart(uint64_t offset, llvm::ArrayRef<int64_t> whole,
                        llvm::ArrayRef<int64_t> part, llvm::ArrayRef<char> bytes);

  LoadedModel &model;
  std::string entryName;
  std::vector<Tensor> tensors;
  runtime::AtomicFile file;
  std::vector<char> buffer;
};

} // namespace berth::driver::data
