// The C API's boundary: checks pointers, and turns every failure into a status and a message.

#include "runtime/berth.h"
#include "runtime/checkpoints/Checkpoint.h"
#include "runtime/model/EntryLookup.h"
#include "runtime/model/Model.h"

#include <algorithm>
#include <cstring>
#include <exception>
#include <new>

using berth::runtime::Binding;
using berth::runtime::Status;

// NOLINTBEGIN(readability-identifier-naming): the names are C's.

struct berth_model : berth::runtime::Model {
  using Model::Model;
};

namespace {

Status &lastError() {
  thread_local Status status;
  return status;
}

template <typename Body>
berth_status guard(Body body) noexcept {
  auto attempt = [&] {
    try {
      return body();
    } catch (const std::bad_alloc &) {
      return Status::error(BERTH_OUT_OF_MEMORY, "out of host memory");
    } catch (const std::exception &error) {
      return Status::error(BERTH_DEVICE_ERROR, "%s", error.what());
    }
  };
  Status status = attempt();
  if (!status.ok())
    lastError() = status;
  return status.code();
}

struct Argument {
  const char *name;
  bool isGiven;
};

#define BERTH_GIVEN(pointer)                                                                       \
  Argument { #pointer, (pointer) != nullptr }

Status require(std::initializer_list<Argument> arguments) {
  for (Argument argument : arguments)
    if (!argument.isGiven)
      return Status::error(BERTH_INVALID_ARGUMENT, "'%s' is null", argument.name);
  return {};
}

const berth_model *asConst(const berth_model *model) { return model; }

/// Runs `body` once the model and the other arguments are found to be given.
template <typename Body>
berth_status guard(const berth_model *model, std::initializer_list<Argument> others, Body body) {
  return guard([&] {
    BERTH_TRY(require({BERTH_GIVEN(model)}));
    BERTH_TRY(require(others));
    return body();
  });
}

/// The same for a body that reaches tensors, which must not see half a step.
template <typename Body>
berth_status guard(berth_model *model, std::initializer_list<Argument> others, Body body) {
  return guard(asConst(model), others, [&] {
    BERTH_TRY(model->finishPaused());
    return body();
  });
}

/// Fields that an older caller lacks are zero; those that a newer one adds must be.
template <typename Struct>
Status readGrowing(const char *name, const Struct *given, size_t firstVersionBytes, Struct &out) {
  constexpr size_t plausibleBytes = 4096;
  if (given->struct_size < firstVersionBytes || given->struct_size > plausibleBytes)
    return Status::error(BERTH_INVALID_ARGUMENT, "struct_size is %zu, but must be sizeof(%s)",
                         given->struct_size, name);
  size_t known = std::min(given->struct_size, sizeof out);
  std::memcpy(&out, given, known);
  const auto *bytes = reinterpret_cast<const char *>(given);
  if (std::any_of(bytes + known, bytes + given->struct_size, [](char byte) { return byte != 0; }))
    return Status::error(BERTH_INVALID_ARGUMENT, "the %s sets a field of a newer version", name);
  return {};
}

constexpr size_t firstOptionsBytes = offsetof(berth_options, threads) + sizeof(int32_t);
constexpr size_t firstSaveOptionsBytes = offsetof(berth_save_options, extra_count) + sizeof(size_t);
constexpr size_t firstReducerBytes = offsetof(berth_reducer, wait) + sizeof(void (*)());

} // namespace

int berth_api_version() { return BERTH_API_VERSION; }

const char *berth_last_error() { return lastError().message(); }

berth_target berth_program_target(const berth_program *program) {
  return program ? program->target : BERTH_TARGET_CPU;
}

const berth_tensor_info *berth_program_tensor(const berth_program *program, size_t index) {
  return program && index < program->bindings.size() ? &program->bindings[index].info : nullptr;
}

const berth_entry_info *berth_program_entry(const berth_program *program, size_t index) {
  return program && index < program->entries.size() ? &program->entries[index].info : nullptr;
}

const berth_size_info *berth_program_size(const berth_program *program, size_t index) {
  return program && index < program->sizes.size() ? &program->sizes[index] : nullptr;
}

const berth_tensor_info *berth_program_find_tensor(const berth_program *program, const char *name) {
  const Binding *binding = program && name ? berth::runtime::findBinding(*program, name) : nullptr;
  return binding ? &binding->info : nullptr;
}

berth_status berth_program_find_entry(const berth_program *program, berth_entry_kind kind,
                                      const berth_input_shape *shapes, size_t shape_count,
                                      const berth_entry_info **out_entry) {
  return guard([&] {
    BERTH_TRY(require({BERTH_GIVEN(out_entry)}));
    *out_entry = nullptr;
    BERTH_TRY(require({BERTH_GIVEN(program), {"shapes", shapes || shape_count == 0}}));
    return berth::runtime::findEntry(*program, kind, {shapes, shape_count}, *out_entry);
  });
}

size_t berth_program_memory_bytes(const berth_program *program, berth_roles external_roles) {
  return program ? program->blockBytes(external_roles) : 0;
}

size_t berth_program_memory_alignment(const berth_program *program) {
  return program ? program->alignment : 0;
}

berth_status berth_model_create(const berth_program *program, const berth_options *options,
                                berth_model **out_model) {
  return guard([&] {
    BERTH_TRY(require({BERTH_GIVEN(out_model)}));
    *out_model = nullptr;
    BERTH_TRY(require({BERTH_GIVEN(program)}));
    berth_options chosen = berth_default_options();
    if (options)
      BERTH_TRY(readGrowing("berth_options", options, firstOptionsBytes, chosen));
    auto model = std::make_unique<berth_model>(*program);
    BERTH_TRY(model->start(chosen));
    *out_model = model.release();
    return Status();
  });
}

void berth_model_destroy(berth_model *model) { delete model; }

berth_status berth_model_set_size(berth_model *model, const char *name, int64_t value) {
  return guard(model, {BERTH_GIVEN(name)}, [&] { return model->setSize(name, value); });
}

berth_status berth_model_set_shapes(berth_model *model, const char *entry,
                                    const berth_input_shape *shapes, size_t shape_count) {
  return guard(model, {BERTH_GIVEN(entry), {"shapes", shapes || shape_count == 0}},
               [&] { return model->setShapes(entry, {shapes, shape_count}); });
}

berth_status berth_model_shape(const berth_model *model, const char *name, int64_t *out_shape,
                               size_t *out_bytes) {
  return guard(model, {BERTH_GIVEN(name)},
               [&] { return model->shape(name, out_shape, out_bytes); });
}

berth_status berth_model_bind(berth_model *model, const char *name, void *data, size_t bytes) {
  return guard(model, {BERTH_GIVEN(name)}, [&] { return model->bind(name, data, bytes); });
}

berth_status berth_model_bind_file(berth_model *model, const char *name, int descriptor,
                                   uint64_t offset) {
  return guard(model, {BERTH_GIVEN(name)}, [&] {
    return model->bindFile(name, descriptor, offset, std::string("the file of '") + name + "'");
  });
}

berth_status berth_model_write(berth_model *model, const char *name, const void *data,
                               size_t bytes) {
  return guard(model, {BERTH_GIVEN(name), {"data", data || bytes == 0}},
               [&] { return model->write(name, data, bytes); });
}

berth_status berth_model_read(berth_model *model, const char *name, void *out_data, size_t bytes) {
  return guard(model, {BERTH_GIVEN(name), {"out_data", out_data || bytes == 0}},
               [&] { return model->read(name, out_data, bytes); });
}

berth_status berth_model_reset(berth_model *model, berth_roles roles) {
  return guard(model, {}, [&] { return model->reset(roles); });
}

berth_status berth_model_set_stream(berth_model *model, void *stream) {
  return guard(model, {}, [&] { return model->setStream(stream); });
}

berth_status berth_model_run(berth_model *model, const char *entry) {
  return guard(asConst(model), {BERTH_GIVEN(entry)}, [&] { return model->run(entry); });
}

void berth_model_cancel(berth_model *model) {
  if (model)
    model->setCancelled(true);
}

void berth_model_withdraw_cancel(berth_model *model) {
  if (model)
    model->setCancelled(false);
}

berth_status berth_model_pending(berth_model *model, int64_t *out_calls) {
  return guard(model, {BERTH_GIVEN(out_calls)}, [&] { return model->group.pending(*out_calls); });
}

berth_status berth_model_update(berth_model *model, int *out_updated) {
  return guard(model, {}, [&] {
    bool updated = false;
    Status status = model->group.update(updated);
    if (out_updated)
      *out_updated = updated ? 1 : 0;
    return status;
  });
}

berth_status berth_model_set_reducer(berth_model *model, const berth_reducer *reducer) {
  return guard(model, {BERTH_GIVEN(reducer)}, [&] {
    berth_reducer chosen = {};
    BERTH_TRY(readGrowing("berth_reducer", reducer, firstReducerBytes, chosen));
    BERTH_TRY(require({{"start", chosen.start != nullptr}}));
    return model->group.setReducer(chosen);
  });
}

berth_status berth_model_start_profile(berth_model *model) {
  return guard(model, {}, [&] { return model->startProfile(); });
}

berth_status berth_model_finish_profile(berth_model *model, const char *trace_path,
                                        const char **out_summary) {
  return guard(model, {}, [&] { return model->finishProfile(trace_path, out_summary); });
}

berth_status berth_model_load(berth_model *model, const char *path, berth_roles roles,
                              berth_load_mode mode) {
  return guard(model, {BERTH_GIVEN(path)},
               [&] { return loadFiles(*model, {&path, 1}, roles, mode); });
}

berth_status berth_model_load_files(berth_model *model, const char *const *paths, size_t path_count,
                                    berth_roles roles, berth_load_mode mode) {
  return guard(model, {{"paths", paths && path_count > 0}}, [&] {
    for (const char *path : std::span(paths, path_count))
      BERTH_TRY(require({BERTH_GIVEN(path)}));
    return loadFiles(*model, {paths, path_count}, roles, mode);
  });
}

berth_status berth_model_save(berth_model *model, const char *path, berth_roles roles) {
  berth_save_options options = {sizeof options, roles, 0, nullptr, 0};
  return berth_model_save_with(model, path, &options);
}

berth_status berth_model_save_with(berth_model *model, const char *path,
                                   const berth_save_options *options) {
  return guard(model, {BERTH_GIVEN(path), BERTH_GIVEN(options)}, [&] {
    berth_save_options chosen = {};
    BERTH_TRY(readGrowing("berth_save_options", options, firstSaveOptionsBytes, chosen));
    return model->group.leadOrServe([&] { return saveCheckpoint(*model, path, chosen); });
  });
}

berth_status berth_model_save_adapter(berth_model *model, const char *folder,
                                      berth_save_flags flags) {
  return guard(model, {BERTH_GIVEN(folder)}, [&] {
    return model->group.leadOrServe([&] { return saveAdapter(*model, folder, flags); });
  });
}

berth_status berth_model_resume(berth_model *model, const char *path) {
  return guard(model, {BERTH_GIVEN(path)}, [&] { return resumeCheckpoint(*model, path); });
}

berth_status berth_model_map(berth_model *model, const char *path, berth_load_mode mode) {
  return berth_model_load(model, path, BERTH_ROLE_FROZEN, mode | BERTH_LOAD_MAP);
}

berth_status berth_model_set_metadata(berth_model *model, const char *key, const char *value) {
  return guard(asConst(model), {{"key", key || !value}},
               [&] { return setMetadata(*model, key, value); });
}

const char *berth_model_metadata(const berth_model *model, const char *key) {
  if (!model || !key)
    return nullptr;
  for (const auto *texts : {&model->metadata, &model->resumedToolMetadata})
    if (auto found = texts->find(key); found != texts->end())
      return found->second.c_str();
  return nullptr;
}

// NOLINTEND(readability-identifier-naming)
