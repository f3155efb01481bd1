// Attention on cuDNN's fused kernels. The arguments are those of the routines.

#pragma once

#include "runtime/abi/Halves.h"
#include "runtime/abi/Routines.h"
#include "runtime/cuda/Tags.h"

namespace berth::cuda {

/// What cuDNN gets as a bias.
struct FusedMasks {
  View<const bool> mask;
  Tags tags;

  bool hideAny() const { return mask.data != nullptr || tags.count > 0; }
};

/// These return false, and leave anything in their results, if cuDNN does not take the work.
template <typename Half>
bool tryFusedAttention(Device &device, const runtime::Attention &settings,
                       const View<const Half> &query, const View<const Half> &key,
                       const View<const Half> &value, const FusedMasks &masks,
                       const View<const int64_t> &seeds, const View<Half> &out,
                       const View<float> &logSumExp, Workspace workspace);

template <typename Half>
bool tryFusedAttentionBackward(Device &device, const runtime::Attention &settings,
                               const View<const Half> &query, const View<const Half> &key,
                               const View<const Half> &value, const FusedMasks &masks,
                               const View<const int64_t> &seeds, const View<const Half> &out,
                               const View<const float> &logSumExp, const View<const Half> &dOut,
                               const View<Half> &dQuery, const View<float> &dKey,
                               const View<float> &dValue, Workspace workspace);

} // namespace berth::cuda
