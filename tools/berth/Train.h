// `berth train`: builds a model, loads it into this process, and takes steps.

#pragma once

#include "tools/berth/Arguments.h"

namespace berth {

/// Prints its progress to standard output.
llvm::Error train(const Project &project, const MemoryReport &report, const Arguments &arguments);

} // namespace berth
