// The CSV files of `berth pack`: a buffer to a row.

#pragma once

#include "passes/solvers/Packer.h"

#include "llvm/Support/Error.h"

namespace berth::driver {

struct BufferTable {
  std::vector<solvers::Interval> buffers;
  /// The text of the header, and of each buffer's row, without line ends.
  std::string header;
  std::vector<std::string> rows;
};

llvm::Expected<BufferTable> readBufferTable(llvm::StringRef path);

/// Writes the table as it was read, with one more column. The file appears whole or not at all.
llvm::Error writeBufferTable(const std::string &path, const BufferTable &table,
                             std::span<const int64_t> offsets);

} // namespace berth::driver
