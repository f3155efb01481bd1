// Moves a model's tensors from and to safetensors files, through a small buffer.

#pragma once

#include "runtime/Model.h"

namespace berth::runtime {

/// These are the functions of berth.h, which documents them.
Status loadCheckpoint(Model &model, const char *path, berth_roles roles, berth_load_mode mode);
Status resumeCheckpoint(Model &model, const char *path);
Status mapFrozenWeights(Model &model, const char *path, berth_load_mode mode);
Status setMetadata(Model &model, const char *key, const char *value);
Status saveCheckpoint(Model &model, const char *path, berth_roles roles);

} // namespace berth::runtime
