/* What the Python package asks of Berth while it has no program. It is no public API. */

#pragma once

/* NOLINTBEGIN: this is C. */

#include "runtime/berth.h"

extern "C" {

/* Of a block of a quantized matrix. Its codes take no bytes in a format that we do not encode. */
BERTH_API size_t berth_block_elements(void);
BERTH_API size_t berth_block_bytes(const char *format);
BERTH_API const float *berth_nf4_levels(void);
/* Elements and scales are floats. */
BERTH_API void berth_encode_blocks(const char *format, const void *elements, size_t blocks,
                                   void *out_codes, void *out_scales);

/* Of a tensor whose state an 8-bit optimizer keeps in codes. */
BERTH_API size_t berth_fewest_coded_elements(void);

BERTH_API int berth_name_matches(const char *pattern, const char *name);

/* Until SIGINT's handler is next set, each such signal also calls `cancel(model)`. Python itself
 * would handle it only after the run. */
BERTH_API void berth_cancel_on_interrupt(void *cancel, berth_model *model);

/* The files at a path, as for berth_model_load. The functions that take one return why they
 * failed, or NULL. */
typedef struct berth_weight_file berth_weight_file;

BERTH_API berth_weight_file *berth_weights_create(void);
BERTH_API void berth_weights_destroy(berth_weight_file *file);
BERTH_API const char *berth_weights_open(berth_weight_file *file, const char *path);

/* The path of each shard, counted from 0; NULL past the last. */
BERTH_API const char *berth_weights_shard(berth_weight_file *file, size_t index);

/* Finds the tensors. `others` name what else the model holds. Both must outlive the file. `layouts`
 * is JSON. Only BERTH_LOAD_IGNORE_EXTRA counts in `mode`. */
BERTH_API const char *berth_weights_match(berth_weight_file *file, const char *layouts,
                                          const berth_tensor_info *tensors, size_t count,
                                          const char *const *others, size_t other_count,
                                          berth_load_mode mode);

/* For the tensor at an index: NULL if it was not found; else the name of the stored tensor that has
 * its very bytes, or an empty text. */
BERTH_API const char *berth_weights_found(berth_weight_file *file, size_t index);
/* Of the file in which such a stored tensor lies, and where. -1 if there is none. */
BERTH_API int berth_weights_descriptor(berth_weight_file *file, size_t index, uint64_t *out_offset);
BERTH_API const char *berth_weights_read(berth_weight_file *file, size_t index, size_t offset,
                                         void *out_data, size_t bytes);
}

/* NOLINTEND */
