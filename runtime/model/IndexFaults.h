// Tells the user which index a run rejected, and where in the model.

#pragma once

#include "runtime/model/Model.h"

namespace berth::runtime {

Status describeFault(const Model &model, const Entry &entry, const IndexFault &fault);

} // namespace berth::runtime
