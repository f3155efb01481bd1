// How many threads this process can run at once.

#include "runtime/model/Cores.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <thread>

#ifdef __linux__
#include <sched.h>
#endif

namespace berth::runtime {

int usableCores() {
  int64_t cores = std::thread::hardware_concurrency();
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
    cores = CPU_COUNT(&allowed);

  // Without a limit, the quota is "max" in version 2 of cgroups and -1 in version 1.
  int64_t quota = 0;
  int64_t period = 0;
  if (std::ifstream limit{"/sys/fs/cgroup/cpu.max"}) {
    limit >> quota >> period;
  } else {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0)
    cores = std::min(cores, (quota + period - 1) / period);
#endif
  return static_cast<int>(std::max<int64_t>(cores, 1));
}

} // namespace berth::runtime
