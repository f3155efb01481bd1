// The grouped routines. cuBLAS takes its sizes from the host, which so waits for the groups.

#include "runtime/abi/cuda/Routines.h"

#include <algorithm>
#include <array>

namespace berth::cuda {

template <typename Visit>
static void forEachGroup(Device &device, const View<const int64_t> &groups, Visit visit) {
  std::array<int64_t, 8192> fetched;
  for (int64_t first = 0; first < groups.sizes[0] && device.starts(); first += fetched.size()) {
    int64_t count = std::min<int64_t>(fetched.size(), groups.sizes[0] - first);
    device.check(cudaMemcpyAsync(fetched.data(), groups.data + first, count * sizeof(int64_t),
                                 cudaMemcpyDeviceToHost, device.stream()),
                 "cudaMemcpyAsync");
    device.check(cudaStreamSynchronize(device.stream()), "cudaStreamSynchronize");
    for (int64_t row = 0; row < count && device.starts(); ++row)
      visit(fetched[row]);
  }
}

#include "runtime/abi/Grouped.inc"

} // namespace berth::cuda
