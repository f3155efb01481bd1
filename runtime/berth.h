/* Berth's C API: runs the programs that `berth compile` generates.
 *
 *   berth_model *model;
 *   if (berth_model_create(model_program(), NULL, &model) != BERTH_OK)
 *     return puts(berth_last_error());
 *   berth_model_write(model, "train.tokens", tokens, sizeof tokens);
 *   berth_model_run(model, "train");
 *   berth_model_read(model, "train.loss", &loss, sizeof loss);
 *   berth_model_destroy(model);
 *
 * Errors: no function aborts or throws. One that fails returns a status, and leaves a message for
 * berth_last_error.
 *
 * Ownership: a program, and all that it points to, is static. No function keeps a pointer that it
 * is given, except for the options' `memory`, a stream, hooks and their contexts, and
 * what berth_model_bind is given.
 *
 * Threading: programs are immutable. A model takes one call at a time, from any thread, and
 * berth_model_cancel at any time. Models share nothing, so any number of them, of any programs, may
 * run at once.
 *
 * Compatibility: within a version, structs only gain fields at their end, and enums gain values.
 */

#ifndef BERTH_H
#define BERTH_H

/* NOLINTBEGIN: this is C. */

#include <stddef.h>
#include <stdint.h>

#define BERTH_API_VERSION 1

#if defined(__GNUC__)
#define BERTH_API __attribute__((visibility("default")))
#else
#define BERTH_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The BERTH_API_VERSION that the library was built with. */
BERTH_API int berth_api_version(void);

/* Errors ------------------------------------------------------------------------------------- */

typedef enum berth_status {
  BERTH_OK = 0,
  BERTH_INVALID_ARGUMENT = 1,
  BERTH_OUT_OF_MEMORY = 2,
  BERTH_DEVICE_ERROR = 3,
  BERTH_INDEX_OUT_OF_RANGE = 4,
  BERTH_FILE_ERROR = 5,
  BERTH_MISSING_TENSOR = 6, /* A tensor that is needed has no value, or no storage. */
  BERTH_REDUCTION_FAILED = 7,
  BERTH_CANCELLED = 8, /* See berth_model_cancel for these two. */
  BERTH_PAUSED = 9
} berth_status;

/* Why the latest call that failed on this thread did so. Valid until the next one fails. */
BERTH_API const char *berth_last_error(void);

/* Programs ----------------------------------------------------------------------------------- */

/* Compiled code and its memory plan. Generated code exports one, as `NAME_program()`. */
typedef struct berth_program berth_program;

typedef enum berth_target { BERTH_TARGET_CPU = 0, BERTH_TARGET_CUDA = 1 } berth_target;

typedef enum berth_dtype {
  BERTH_F32 = 0,
  BERTH_F64 = 1,
  BERTH_I64 = 2,
  BERTH_I32 = 3,
  BERTH_I8 = 4,
  BERTH_BOOL = 5, /* A byte that is 0 or 1. */
  BERTH_BF16 = 6, /* The upper 16 bits of an F32. */
  BERTH_F16 = 7,  /* IEEE's half precision. */
  BERTH_U8 = 8
} berth_dtype;

typedef enum berth_role {
  BERTH_ROLE_FROZEN = 1 << 0,
  BERTH_ROLE_TRAINABLE = 1 << 1,
  BERTH_ROLE_BUFFER = 1 << 2,
  BERTH_ROLE_CONSTANT = 1 << 3, /* Part of the program: it can be read, and no more. */
  BERTH_ROLE_OPTIMIZER = 1 << 4,
  BERTH_ROLE_HYPERPARAMETER = 1 << 5,
  BERTH_ROLE_INPUT = 1 << 6,
  BERTH_ROLE_OUTPUT = 1 << 7,
  BERTH_ROLE_GRADIENT = 1 << 8,
  BERTH_ROLE_SAVED = 1 << 9,
  BERTH_ROLE_ACCUMULATOR = 1 << 10 /* Sums over the calls since the last update. Never external. */
} berth_role;

/* A set of roles, joined with `|`. */
typedef uint32_t berth_roles;

#define BERTH_ROLES_WEIGHTS (BERTH_ROLE_FROZEN | BERTH_ROLE_TRAINABLE | BERTH_ROLE_BUFFER)
/* All that training changes, which is what a checkpoint must hold. */
#define BERTH_ROLES_CHECKPOINT                                                                     \
  (BERTH_ROLE_TRAINABLE | BERTH_ROLE_BUFFER | BERTH_ROLE_OPTIMIZER | BERTH_ROLE_HYPERPARAMETER |   \
   BERTH_ROLE_GRADIENT | BERTH_ROLE_ACCUMULATOR)
/* All that it takes to resume training, with no other file. */
#define BERTH_ROLES_STATE (BERTH_ROLES_CHECKPOINT | BERTH_ROLE_FROZEN)

/* Where a tensor lies between its uses. All but the first come of --offload and --shard. */
typedef enum berth_space {
  BERTH_SPACE_DEVICE = 0, /* In the memory of what computes. */
  BERTH_SPACE_HOST = 1,
  BERTH_SPACE_FILE = 2,
  BERTH_SPACE_RANKS = 3 /* Each rank holds a part, in its block. Never external. */
} berth_space;

/* A named tensor. Its elements are dense and row-major. */
typedef struct berth_tensor_info {
  const char *name; /* An entry's inputs and outputs are named "ENTRY.NAME". */
  berth_role role;
  berth_dtype dtype;
  size_t rank;
  const int64_t *shape;
  size_t bytes;
  size_t alias_count;
  /* The other names of a tied weight; they work wherever `name` does. */
  const char *const *aliases;
  int has_initializer;
  /* The name of the tensor whose gradient or optimizer state this is, or NULL. */
  const char *owner;
  /* What it is to its owner, its group, its entry or the whole, such as "exp_avg", "lr", "tokens"
   * or "clip_norm". NULL for the model's own parameters, buffers and constants. */
  const char *slot;
  /* Of a trainable parameter, or of a hyperparameter or count that such a group shares; else -1. */
  int32_t group;
  /* NULL unless its sizes vary. Then `shape` and `bytes` are its bounds, and each axis has NULL or
   * a text such as "length" or "length - 1". See berth_model_set_size. */
  const char *const *axes;
  berth_space space;
} berth_tensor_info;

/* A size that may differ from run to run. */
typedef struct berth_size_info {
  const char *name;
  int64_t lowest;
  int64_t highest;
} berth_size_info;

typedef enum berth_entry_kind {
  BERTH_ENTRY_TRAIN = 0, /* Its first output is the loss. */
  BERTH_ENTRY_EVALUATE = 1,
  /* "NAME.forward". It also fills the block "NAME.saved". */
  BERTH_ENTRY_FORWARD = 2,
  /* "NAME.backward", and others for some of forward's outputs. It only reads that block. Its inputs
   * are the gradients of those outputs, then the inputs and weights that must be as forward read
   * them. Its outputs are the gradients that it sets, of inputs, or adds to, of parameters. */
  BERTH_ENTRY_BACKWARD = 3,
  BERTH_ENTRY_UPDATE = 4, /* Applies what training entries have accumulated. See below. */
  /* Forward only, like an evaluation, in a program that trains; but its first output is no scalar.
   */
  BERTH_ENTRY_PREDICT = 5
} berth_entry_kind;

/* Something that a model can run. */
typedef struct berth_entry_info {
  const char *name;
  berth_entry_kind kind;
  size_t input_count;
  const berth_tensor_info *const *inputs;
  size_t output_count;
  const berth_tensor_info *const *outputs;
} berth_entry_info;

BERTH_API berth_target berth_program_target(const berth_program *program);

/* The tensor or entry at a position, counted from 0; NULL past the last. */
BERTH_API const berth_tensor_info *berth_program_tensor(const berth_program *program, size_t index);
BERTH_API const berth_entry_info *berth_program_entry(const berth_program *program, size_t index);

/* Likewise for the sizes that vary. */
BERTH_API const berth_size_info *berth_program_size(const berth_program *program, size_t index);

/* The tensor with this name or alias, or NULL. */
BERTH_API const berth_tensor_info *berth_program_find_tensor(const berth_program *program,
                                                             const char *name);

/* The shape that an input is to have. Callers pass arrays of these, so it never gains a field. */
typedef struct berth_input_shape {
  const char *name; /* Without "ENTRY.". */
  size_t rank;
  const int64_t *shape;
} berth_input_shape;

/* Finds the first entry of a kind whose inputs can have these shapes, allocating nothing. Inputs
 * that are not listed may have any. If there is none, `*out_entry` is NULL, and the error lists
 * what was planned. A backward is not found so: those of a forward follow it in the list of
 * entries. */
BERTH_API berth_status berth_program_find_entry(const berth_program *program, berth_entry_kind kind,
                                                const berth_input_shape *shapes, size_t shape_count,
                                                const berth_entry_info **out_entry);

/* The size of a model's one block of memory. With no external roles, it is `total_bytes`. */
BERTH_API size_t berth_program_memory_bytes(const berth_program *program,
                                            berth_roles external_roles);

/* What the address of that block must be a multiple of. */
BERTH_API size_t berth_program_memory_alignment(const berth_program *program);

/* Models ------------------------------------------------------------------------------------- */

/* An instance of a program: its weights, optimizer state and arena. */
typedef struct berth_model berth_model;

/* Zero is the default of every field but the first; start from berth_default_options(). */
typedef struct berth_options {
  size_t struct_size; /* sizeof(berth_options), so that later versions can add fields. */
  /* The block, on the program's target, if the caller supplies it. It must outlive the model. */
  void *memory;
  size_t memory_bytes;
  void *stream;  /* CUDA: the cudaStream_t for all work. It must outlive the model. */
  uint64_t seed; /* Of the initializers, and of the random numbers that the model draws. */
  /* Tensors of these roles get no room in the block, and no initializer is applied to them at
   * creation: the caller gives each its storage, with berth_model_bind. */
  berth_roles external_roles;
  /* CPU: at most as many as the program was planned for. By default that many, or the usable
   * cores if they are fewer. */
  int32_t threads;
  /* Called from berth_model_run, on its thread, with the estimated part of the entry that is done,
   * which rises to 1. It may call berth_model_cancel, and nothing else of the model. On CUDA, runs
   * then wait for the GPU, a short stretch at a time, so that they can be cancelled throughout. */
  void (*progress)(void *context, double done);
  void *progress_context;
  /* For a program that offloads to files: where the scratch file goes, if not in the folder that
   * it was compiled with. */
  const char *offload_folder;
  int32_t rank; /* For a program compiled with --shard: whose part of the state this model holds. */
} berth_options;

static inline berth_options berth_default_options(void) {
  berth_options options = {sizeof(berth_options), NULL, 0, NULL, 0, 0, 0, NULL, NULL, NULL, 0};
  return options;
}

/* Takes the block and the room for what is offloaded, starts the threads and applies the
 * initializers, which give the same values for the same seed on every target.
 * `options` may be NULL. On failure, `*out_model` is NULL. */
BERTH_API berth_status berth_model_create(const berth_program *program,
                                          const berth_options *options, berth_model **out_model);

/* Frees all that the model owns. NULL is allowed. */
BERTH_API void berth_model_destroy(berth_model *model);

/* Sets a size for the calls that follow; each starts at its highest. Inputs and outputs are dense
 * at the sizes that are set, and "its size" below means theirs. If the value is new, the tensors
 * that have the size, and all saved blocks, lose their values. One out of range changes nothing. */
BERTH_API berth_status berth_model_set_size(berth_model *model, const char *name, int64_t value);

/* Sets all sizes of an entry's inputs from their shapes, or else changes nothing. */
BERTH_API berth_status berth_model_set_shapes(berth_model *model, const char *entry,
                                              const berth_input_shape *shapes, size_t shape_count);

/* What a tensor has at the sizes that are set. `out_shape` takes `rank` numbers. Either may be
 * NULL. */
BERTH_API berth_status berth_model_shape(const berth_model *model, const char *name,
                                         int64_t *out_shape, size_t *out_bytes);

/* Makes `data` the storage of a tensor of an external role, and what it holds the tensor's value.
 * It lies on the program's target, is aligned for one element (a saved block to 16 bytes),
 * overlaps no other tensor that an entry writes, and stays valid until it is replaced. `bytes` must
 * be the tensor's size. NULL unbinds. Binding is cheap, and may be done between any two calls.
 * A tensor that is offloaded takes host memory, which for a GPU should be pinned. */
BERTH_API berth_status berth_model_bind(berth_model *model, const char *name, void *data,
                                        size_t bytes);

/* Likewise makes an open file, from `offset` on, the storage of a tensor that is offloaded. The
 * model keeps a descriptor of its own. If that only reads, the tensor must be frozen; its role then
 * need not be external, and a run fails if the file has changed. */
BERTH_API berth_status berth_model_bind_file(berth_model *model, const char *name, int descriptor,
                                             uint64_t offset);

/* Copy a whole tensor from or to host memory. `bytes` must be its size. On CUDA they also take
 * device memory; then the copy is queued on the stream, and they do not wait for it. */
BERTH_API berth_status berth_model_write(berth_model *model, const char *name, const void *data,
                                         size_t bytes);
BERTH_API berth_status berth_model_read(berth_model *model, const char *name, void *out_data,
                                        size_t bytes);

/* Applies the initializers of the tensors of these roles again. With BERTH_ROLE_GRADIENT, this
 * zeroes the accumulated gradients. */
BERTH_API berth_status berth_model_reset(berth_model *model, berth_roles roles);

/* CUDA: queues later work on this cudaStream_t, after all that the model has queued so far. The
 * stream before it must still exist, and may then be destroyed. On the CPU it does nothing. */
BERTH_API berth_status berth_model_set_stream(berth_model *model, void *stream);

/* Runs an entry, allocating nothing. Inputs keep their values between runs, except that the
 * variants of an entry, for other shapes or for evaluation, share the room for inputs, outputs and
 * saved blocks of one name: only the latest to be written has a value.
 * After BERTH_INVALID_ARGUMENT, BERTH_MISSING_TENSOR or BERTH_INDEX_OUT_OF_RANGE, weights,
 * optimizer state and gradients are as they were, and the model can be used again. If a transfer
 * fails in the middle of an update, they have no value until a checkpoint is resumed.
 *
 * On CUDA, it launches the entry's graph on the stream, and waits only until the indices are
 * checked. Bound storage must be aligned to 16 bytes, and is in use until the stream gets past the
 * entry. If any has moved, the graph is first captured again, which takes time and may allocate. */
BERTH_API berth_status berth_model_run(berth_model *model, const char *entry);

/* Stops the run that is under way, or else the next. Any thread, or a signal handler, may call it
 * at any time. That run soon returns one of:
 *
 * BERTH_CANCELLED: it changed nothing, but that its outputs have no value.
 * BERTH_PAUSED:    it had begun to change the state, and counts as made. The next call that reaches
 *                  the model's tensors first does the rest, so none sees half a step.
 * BERTH_OK:        it was too near its end, or had to go on, and the request stands.
 *
 * A run goes on instead of pausing if tensors other than frozen weights are external, or other
 * ranks wait for it. */
BERTH_API void berth_model_cancel(berth_model *model);

/* Drops a request that no run has met. Unlike the request, it cannot be made during a run. */
BERTH_API void berth_model_withdraw_cancel(berth_model *model);

/* Accumulation and ranks --------------------------------------------------------------------- */

/* In a program compiled with --accumulate N or --data-parallel, a training entry adds its gradients
 * to accumulators, and berth_model_run updates after every Nth such call. */

/* How many training calls have accumulated since the last update; 0 in any other program. */
BERTH_API berth_status berth_model_pending(berth_model *model, int64_t *out_calls);

/* Updates now, from fewer than N calls. If no call is pending, on any rank, it does nothing.
 * `out_updated` may be NULL. */
BERTH_API berth_status berth_model_update(berth_model *model, int *out_updated);

/* Numbers that every rank must replace by their sum over all ranks, or else bytes to gather. */
typedef struct berth_bucket {
  size_t index; /* Below NAME_BUCKET_COUNT. No two buckets in flight have the same. */
  void *data;   /* On the program's target, in the model's block. */
  size_t count;
  berth_dtype dtype; /* BERTH_F32 or BERTH_F64; BERTH_U8 to gather. */
  void *stream;      /* CUDA: the cudaStream_t on which the work that fills it is queued. */
  /* NULL for a sum. Only a program compiled with --shard gathers: rank r then has the bytes from
   * starts[r] up to starts[r + 1], and every rank must get them all. */
  const size_t *starts;
} berth_bucket;

/* How a model reaches the other ranks. The hooks are called from berth_model_run and
 * berth_model_update, on their thread, with the same buckets in the same order on every rank. They
 * return 0 on success, and may not use the model. */
typedef struct berth_reducer {
  size_t struct_size; /* sizeof(berth_reducer) */
  int32_t rank;
  int32_t rank_count;
  void *context;
  /* Begins the sum or the gathering. The step goes on when it returns. */
  int (*start)(void *context, const berth_bucket *bucket);
  /* Ends it; on CUDA, it is enough that the stream waits. Called once for each start that
   * succeeded. Even if it fails, nothing may write the bucket later. NULL if start does it all. */
  int (*wait)(void *context, const berth_bucket *bucket);
} berth_reducer;

/* Joins a data-parallel model to the others; every rank must call it. Before their next update,
 * the ranks check that their weights, optimizer state and hyperparameters are equal.
 *
 * After BERTH_REDUCTION_FAILED, the pending calls are dropped, and weights and optimizer state are
 * as the last update left them. The model can evaluate and save; to train, it must join again.
 *
 * With --shard, every rank must make the same calls that run, read, save or resume, in the same
 * order and after this one. Only rank 0 writes a file. */
BERTH_API berth_status berth_model_set_reducer(berth_model *model, const berth_reducer *reducer);

/* Profiling ---------------------------------------------------------------------------------- */

/* From now on, runs time each launch. They allocate host memory for the record, and on CUDA they
 * wait for each launch in turn. */
BERTH_API berth_status berth_model_start_profile(berth_model *model);

/* Ends the profile, and writes a trace that Perfetto opens. `*out_summary` becomes tables for a
 * reader, even if the trace cannot be written; they last until the model's next profile ends.
 * Either argument may be NULL. */
BERTH_API berth_status berth_model_finish_profile(berth_model *model, const char *trace_path,
                                                  const char **out_summary);

/* Files -------------------------------------------------------------------------------------- */

/* Joined with `|`. */
typedef uint32_t berth_load_mode;
enum {
  /* The file must hold every tensor of the roles, and none that the model lacks. The files of the
   * library that the model was exported from need hold only what that library puts there. */
  BERTH_LOAD_ALL = 0,
  /* It may lack those that have a value already, though not all, nor a part of an adapter. */
  BERTH_LOAD_PARTIAL = 1 << 0,
  /* It may hold tensors that the model lacks. An optimizer's state is ignored even without this. */
  BERTH_LOAD_IGNORE_EXTRA = 1 << 1,
  /* Frozen weights are mapped, as by berth_model_map, and the others copied. */
  BERTH_LOAD_MAP = 1 << 2
};

/* Reads the tensors of these roles from a safetensors file, and leaves any others. Names,
 * shapes, types and the file's structure are checked before anything changes. Weights are found
 * under the model's names or where berth.export saw them lie, and their floats are converted. The
 * file may name an input without its "ENTRY." prefix. `path` may also be Hugging Face's index of
 * shards, or a folder that holds one such index, or one safetensors file. A frozen weight that is
 * offloaded to files, and needs no conversion, is not copied: each step reads it from this file. */
BERTH_API berth_status berth_model_load(berth_model *model, const char *path, berth_roles roles,
                                        berth_load_mode mode);

/* The same from several paths, which together must hold what one would. A later one wins. */
BERTH_API berth_status berth_model_load_files(berth_model *model, const char *const *paths,
                                              size_t path_count, berth_roles roles,
                                              berth_load_mode mode);

/* Writes the tensors of these roles as a safetensors file, a tied weight under its first name.
 * Of frozen weights that are left out, it records checksums. The file appears whole or not at all.
 *
 * It also writes the frozen weights and extra tensors of the checkpoint that the model resumed,
 * and the frozen weights of one that it replaces. It refuses to replace a file that holds any other
 * weight which the new one would lack, or finite values where the new one's would not be. */
BERTH_API berth_status berth_model_save(berth_model *model, const char *path, berth_roles roles);

/* A tensor to save beside those of the roles. If the program has one of this name, that is saved,
 * and the other fields are ignored. Callers pass arrays of these, so it never gains a field. */
typedef struct berth_extra_tensor {
  const char *name;
  const char *dtype; /* As safetensors spells it, such as "U8". */
  size_t rank;
  const int64_t *shape;
  const void *data; /* In host memory. */
  size_t bytes;
} berth_extra_tensor;

/* Joined with `|`. */
typedef uint32_t berth_save_flags;
enum {
  /* Replaces the file, whatever tensors only it holds. */
  BERTH_SAVE_OVERWRITE = 1 << 0,
  /* Refuses trainable weights that hold NaN, even if no file would be replaced. */
  BERTH_SAVE_NO_NAN = 1 << 1
};

typedef struct berth_save_options {
  size_t struct_size; /* sizeof(berth_save_options) */
  berth_roles roles;
  berth_save_flags flags;
  /* Unless NULL, these take the place of what a resumed checkpoint would add. */
  const berth_extra_tensor *extra;
  size_t extra_count;
} berth_save_options;

BERTH_API berth_status berth_model_save_with(berth_model *model, const char *path,
                                             const berth_save_options *options);

/* Writes the adapter that the model was exported with, and nothing else, as a folder that PEFT
 * loads. It makes the folder, and refuses trained values that are not finite. It replaces an
 * adapter there, but without BERTH_SAVE_OVERWRITE only one of the same tensors. */
BERTH_API berth_status berth_model_save_adapter(berth_model *model, const char *folder,
                                                berth_save_flags flags);

/* Restores the state and the metadata that were saved with BERTH_ROLES_CHECKPOINT or _STATE. The
 * model must already have the frozen weights that the file left out. A file that is damaged, or of
 * another model, optimizer or frozen weights, or of a newer format, is refused before anything
 * changes. */
BERTH_API berth_status berth_model_resume(berth_model *model, const char *path);

/* CPU: binds the frozen weights that `path` holds to the file's own pages, which processes share
 * and the system can drop. BERTH_ROLE_FROZEN must be external. A tensor that is misaligned, or
 * must be converted or assembled, is copied. The file may be replaced or removed, but not changed
 * in place, while the model lives. With BERTH_LOAD_PARTIAL it may also lack weights that are mapped
 * or bound later. */
BERTH_API berth_status berth_model_map(berth_model *model, const char *path, berth_load_mode mode);

/* UTF-8 text that each later save stores, such as a position in the data. A NULL value removes the
 * key, or with a NULL key, all. "format" and keys that start with "berth." are Berth's own. */
BERTH_API berth_status berth_model_set_metadata(berth_model *model, const char *key,
                                                const char *value);

/* The value that was set or resumed, or NULL. Valid until the metadata next changes. */
BERTH_API const char *berth_model_metadata(const berth_model *model, const char *key);

#ifdef __cplusplus
}
#endif

/* NOLINTEND */

#endif
