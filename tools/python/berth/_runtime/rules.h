/* What the Python package asks of Berth while it has no program. It is no public API. */

#pragma once

/* NOLINTBEGIN: this is C. */

#include "runtime/berth.h"

extern "C" {

/* Of a block of a quantized matrix. Its codes take no bytes in a format that does not exist. */
BERTH_API size_t berth_block_elements(void);
BERTH_API size_t berth_block_bytes(const char *format);
BERTH_API const float *berth_nf4_levels(void);
/* Elements and scales are floats. */
BERTH_API void berth_encode_blocks(const char *format, const void *elements, size_t blocks,
                                   void *out_codes, void *out_scales);

BERTH_API int berth_name_matches(const char *pattern, const char *name);

typedef struct berth_weight_search {
  /* The names of each weight in turn, which for a tied one are several, with NULL after each. */
  const char *const *names;
  size_t weight_count;
  /* Gets every stored tensor, and the number of the weight that it fills, or -1. */
  void (*visit)(const char *name, const char *file, int64_t weight);
} berth_weight_search;

/* `path` is as for berth_model_load. Returns why its files are refused, or NULL. */
BERTH_API const char *berth_match_weights(const char *path, const berth_weight_search *search);
}

/* NOLINTEND */
