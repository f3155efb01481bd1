// Checks, before any work is done, that a command's outputs would cost the user no file.

#pragma once

#include "tools/berth/Arguments.h"

namespace berth::driver {

llvm::Error checkOutputs(const Arguments &arguments);

} // namespace berth::driver
