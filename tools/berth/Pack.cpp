// `berth pack`: the packer alone, on a table of buffers.

#include "compiler/Errors.h"
#include "tools/berth/BufferTable.h"
#include "tools/berth/Commands.h"

namespace berth::driver {
namespace {

/// A few seconds. The compiler allows less, because it packs many plans.
constexpr int64_t searchWork = 1'500'000'000;

} // namespace

llvm::Error runPack(const Arguments &arguments) {
  llvm::Expected<BufferTable> table = readBufferTable(arguments.input);
  if (!table)
    return table.takeError();
  std::optional<int64_t> capacity = arguments.capacity;
  int64_t peak = solvers::peakLiveBytes(table->buffers);
  if (capacity && peak > *capacity)
    return makeError("no packing fits in {0:n} bytes: {1:n} are live at once", *capacity, peak);

  solvers::Packing packing =
      solvers::pack(table->buffers, {.capacity = capacity, .tolerance = 0, .work = searchWork});
  if (capacity && packing.height > *capacity)
    return makeError("{0} in {1:n} bytes; the lowest found takes {2:n}",
                     packing.lowerBound > *capacity ? "no packing fits"
                                                    : "the search gave up on a packing",
                     *capacity, packing.height);
  if (llvm::Error error = writeBufferTable(arguments.output, *table, packing.offsets))
    return error;

  llvm::outs() << llvm::formatv("buffers      {0:n}\nheight       {1:n}\nlower bound  {2:n}\n",
                                table->buffers.size(), packing.height, packing.lowerBound);
  return llvm::Error::success();
}

} // namespace berth::driver
