// Checks, before any work is done, the files that a command names.

#pragma once

#include "tools/berth/Arguments.h"

namespace berth::driver {

/// Names the format of data or weights that are in another than safetensors.
llvm::Error checkTensorFormats(const Arguments &arguments);
/// They must cost the user no file.
llvm::Error checkOutputs(const Arguments &arguments);

} // namespace berth::driver
