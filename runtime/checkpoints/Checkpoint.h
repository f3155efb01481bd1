// Moves a model's tensors from and to safetensors files, through a small buffer.

#pragma once

#include "runtime/checkpoints/Layouts.h"
#include "runtime/model/Model.h"

#include <functional>

namespace berth::runtime {

/// These are the functions of berth.h, which documents them.
Status loadFiles(Model &model, std::span<const char *const> paths, berth_roles roles,
                 berth_load_mode mode);
Status resumeCheckpoint(Model &model, const char *path);
Status setMetadata(Model &model, const char *key, const char *value);
Status saveCheckpoint(Model &model, const char *path, const berth_save_options &options);
Status saveAdapter(Model &model, const char *folder, berth_save_flags flags);

Status checkSaveFlags(berth_save_flags flags);
/// The layout that `saveAdapter` writes.
Status findAdapter(std::span<const Layout> layouts, const Layout *&outLayout);

/// Those of the roles that a file can hold.
std::vector<const Binding *> bindingsOf(const Model &model, berth_roles roles);
/// Of the variants of an input or output, leaves only those that are preferred, if any is.
void narrowVariants(const Model &model, std::vector<const Binding *> &chosen,
                    const std::function<bool(const Binding &)> &isPreferred);

} // namespace berth::runtime
