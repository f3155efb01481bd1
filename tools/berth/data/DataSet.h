// DataSet: cuts the samples of some files into batches of the shapes that were planned.
//
// A file has a tensor for each input, with that input's shape but for a first axis that holds all
// its samples. A batch comes from one file, so files may differ in length of sequence.

#pragma once

#include "tools/berth/data/Feed.h"
#include "tools/berth/data/Lengths.h"

#include <list>

namespace berth::driver::data {

class DataSet {
  struct File;

public:
  struct Batch {
    const File *file;
    const Feed *feed;
    /// A range of the file's order of samples.
    int64_t first;
    int64_t samples;
  };

  /// The shapes of one entry.
  using Entries = llvm::ArrayRef<const build::Signature *>;

  explicit DataSet(LoadedModel &model) : model(model) {}

  /// Takes a file, or a folder of them. Holds only their headers in memory.
  llvm::Error open(const std::string &path);
  /// Whether fixed batches would leave the end of a file over.
  bool endsInShortBatch(Entries entries) const;
  /// Before the build: each file must suit an entry in its names, types, values and fixed sizes.
  llvm::Error check(Entries entries);
  /// Chooses among those, once the model is created. The largest batches come first; then shorter
  /// ones, or smaller entries, take what they can of the rest.
  llvm::Error cut();
  /// Leaves no sample out, or fails. A last batch that is too short borrows from the one before.
  llvm::Error takeAll();
  /// The order of samples and batches depends on nothing but these two numbers.
  void shuffle(uint64_t seed, int64_t epoch);

  llvm::ArrayRef<Batch> batches() const { return order; }
  int64_t batchCount() const { return static_cast<int64_t>(order.size()); }
  /// "5 samples in 2 batches", and how many are left out.
  std::string summary() const;
  /// "samples 7, 2 of 'data.safetensors'"
  static std::string describe(const Batch &batch);

  llvm::Error setSizes(const Batch &batch) const;
  /// Gives the model the sizes and the inputs of a batch, and runs its entry.
  llvm::Error run(const Batch &batch);

private:
  struct File {
    runtime::SafetensorsReader reader;
    std::vector<Feed> feeds; ///< The largest batch first.
    Lengths lengths;
    int64_t sampleCount = 1;
    std::vector<int64_t> shuffled; ///< Empty while the samples are in order.

    int64_t sampleAt(int64_t position) const {
      return shuffled.empty() ? position : shuffled[position];
    }
  };

  static std::vector<int64_t> samplesOf(const Batch &batch);
  llvm::Error fitFeeds(File &file);
  llvm::Error cut(File &file);

  LoadedModel &model;
  llvm::SmallVector<const build::Signature *> planned;
  std::list<File> files;
  std::vector<Batch> unshuffled;
  std::vector<Batch> order;
  std::vector<char> buffer;
};

} // namespace berth::driver::data
