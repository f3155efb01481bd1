// DataSet: cuts the samples of some files into batches of the shapes that were planned.
//
// A file has a tensor for each input, with that input's shape but for a first axis that holds all
// its samples. A batch comes from one file, so files may differ in length of sequence.

#pragma once

#include "runtime/berth.h"
#include "runtime/files/Safetensors.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/STLFunctionalExtras.h"
#include "llvm/Support/Error.h"

#include <list>
#include <optional>

namespace berth::driver::training {

class DataSet {
  struct File;

public:
  struct Batch {
    const File *file;
    const berth_entry_info *entry;
    /// A range of the file's order of samples.
    int64_t first;
    int64_t samples;
  };

  /// Takes a file, or a folder of them. Holds only their headers in memory.
  llvm::Error open(const std::string &path);
  /// Chooses among the entries, which must outlive this. The largest batches come first; then
  /// smaller ones take what they can of the rest.
  llvm::Error cutFor(llvm::ArrayRef<const berth_entry_info *> entries);
  /// The order of samples and batches depends on nothing but these two numbers.
  void shuffle(uint64_t seed, int64_t epoch);

  llvm::ArrayRef<Batch> batches() const { return order; }
  int64_t batchCount() const { return static_cast<int64_t>(order.size()); }
  /// "5 samples in 2 batches", and how many are left out.
  std::string summary() const;
  /// "samples 7, 2 of 'data.safetensors'"
  static std::string describe(const Batch &batch);

  using Consumer = llvm::function_ref<llvm::Error(const berth_tensor_info &, const void *data)>;
  /// Reads a batch, and hands over each input's part of it.
  llvm::Error read(const Batch &batch, Consumer consume);

private:
  struct File {
    runtime::SafetensorsReader reader;
    int64_t sampleCount = 1;
    std::vector<int64_t> shuffled; ///< Empty while the samples are in order.

    int64_t sampleAt(int64_t position) const {
      return shuffled.empty() ? position : shuffled[position];
    }
  };

  llvm::Error cut(File &file, llvm::ArrayRef<const berth_entry_info *> entries);

  std::list<File> files;
  std::vector<Batch> unshuffled;
  std::vector<Batch> order;
  std::vector<char> buffer;
};

} // namespace berth::driver::training
