// The tags of attention, as its kernels read them.

#pragma once

#include "runtime/abi/AttentionTags.h"
#include "runtime/abi/cuda/Device.h"

namespace berth::cuda {

/// Both views are shaped like a mask, and show the first tag of each score's query or key.
struct Tags {
  Tags(int64_t relations, const View<const int64_t> &queries, const View<const int64_t> &keys)
      : ofQueries(queries), ofKeys(keys), relations{relations}, count(keys.sizes[3]),
        queryStride(queries.strides[3]), keyStride(keys.strides[3]) {
    ofQueries.strides[3] = 0;
    ofKeys.strides[3] = keys.strides[2];
    ofKeys.strides[2] = 0;
  }

  /// These point into the views.
  __device__ bool admit(const int64_t *query, const int64_t *key) const {
    for (int64_t tag = 0; tag < count; ++tag)
      if (!relations.admits(tag, key[tag * keyStride], query[tag * queryStride]))
        return false;
    return true;
  }

  View<const int64_t> ofQueries;
  View<const int64_t> ofKeys;
  runtime::TagRelations relations;
  int64_t count, queryStride, keyStride;
};

} // namespace berth::cuda
