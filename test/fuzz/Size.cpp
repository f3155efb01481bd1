// A size that is printed and read again is enough as a budget, and little more.

#include "compiler/Sizes.h"
#include "test/fuzz/Input.h"

using namespace berth;
using namespace berth::fuzz;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  std::optional<int64_t> bytes = parseSize({reinterpret_cast<const char *>(data), size});
  if (!bytes)
    return 0;
  require(*bytes >= 0);
  std::optional<int64_t> again = parseSize(formatSize(*bytes));
  // The very largest round up past what 63 bits hold.
  require(again ? *again >= *bytes && *again - *bytes <= *bytes / 10 : *bytes > INT64_MAX / 2);
  return 0;
}
