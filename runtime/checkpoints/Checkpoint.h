// Moves a model's tensors from and to safetensors files, through a small buffer.

#pragma once

#include "runtime/files/Shards.h"
#include "runtime/model/Model.h"

#include <functional>

namespace berth::runtime {

/// These are the functions of berth.h, which documents them.
Status loadCheckpoint(Model &model, const char *path, berth_roles roles, berth_load_mode mode);
Status resumeCheckpoint(Model &model, const char *path);
Status mapFrozenWeights(Model &model, const char *path, berth_load_mode mode);
Status setMetadata(Model &model, const char *key, const char *value);
Status saveCheckpoint(Model &model, const char *path, const berth_save_options &options);

/// Also refuses a checkpoint of a later version, or whose header is damaged.
Status openChecked(Shards &files, const char *path);
/// Takes what is `stored`, if anything, under one more name of a weight. All must be the same.
Status keepFirstOfTie(const Shards &files, const char *weight, const char *name,
                      const Shards::Tensor *stored, const Shards::Tensor *&first);

/// Those of the roles that a file can hold.
std::vector<const Binding *> bindingsOf(const Model &model, berth_roles roles);
/// Of the variants of an input or output, leaves only those that are preferred, if any is.
void narrowVariants(const Model &model, std::vector<const Binding *> &chosen,
                    const std::function<bool(const Binding &)> &isPreferred);

} // namespace berth::runtime
