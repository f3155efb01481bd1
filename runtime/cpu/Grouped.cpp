// The grouped routines, which read their groups where they lie.

#include "runtime/cpu/Device.h"

namespace berth::cpu {

template <typename Visit>
static void forEachGroup(Device &device, const View<const int64_t> &groups, Visit visit) {
  for (int64_t row = 0; row < groups.sizes[0] && !device.isAbandoned(); ++row)
    visit(groups.data[row]);
}

#include "runtime/abi/Grouped.inc"

} // namespace berth::cpu
