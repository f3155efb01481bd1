// A table that is read can be packed, and no two buffers that are live together then overlap.

#include "test/fuzz/Input.h"
#include "tools/berth/BufferTable.h"

using namespace berth::driver;
using namespace berth::solvers;
using namespace berth;
using namespace berth::fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  llvm::Expected<BufferTable> table = readBufferTable(asFile(data, size));
  if (llvm::errorToBool(table.takeError()))
    return 0;
  const std::vector<Interval> &buffers = table->buffers;
  require(table->rows.size() == buffers.size());
  std::vector<int64_t> at = pack(buffers, {.capacity = {}, .tolerance = 0, .work = 10'000}).offsets;
  for (size_t i = 0; i < buffers.size(); ++i)
    for (size_t j = 0; j < i; ++j)
      require(buffers[i].upper <= buffers[j].lower || buffers[j].upper <= buffers[i].lower ||
              std::min(at[i] + buffers[i].size, at[j] + buffers[j].size) <= std::max(at[i], at[j]));
  return 0;
}
