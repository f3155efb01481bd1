// How many threads this process can run at once.

#pragma once

namespace berth::runtime {

/// The cores that the affinity mask and a container's CPU quota allow; at least 1.
int usableCores();

} // namespace berth::runtime
