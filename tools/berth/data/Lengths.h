// Lengths: how much of a size each sample of a file uses. The file gives that in a tensor that is
// named after the size, and a batch is then trimmed to its longest sample.

#pragma once

#include "tools/berth/data/Feed.h"

namespace berth::driver::data {

class Lengths {
public:
  /// Reads those of each size, and checks them against what the feed takes.
  llvm::Error read(const runtime::SafetensorsReader &file, const Feed &feed, LoadedModel &model);
  /// Lowers the model's sizes to the longest of these samples.
  llvm::Error trimTo(llvm::ArrayRef<int64_t> samples, LoadedModel &model) const;

private:
  std::vector<std::pair<const berth_size_info *, std::vector<int64_t>>> bySize;
};

} // namespace berth::driver::data
