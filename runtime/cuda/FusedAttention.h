// Attention on cuDNN's fused kernels. The arguments are those of the routines.

#pragma once

#include "runtime/abi/Bf16.h"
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
bool tryFusedAttention(Device &device, const runtime::Attention &settings,
                       const View<const Bf16> &query, const View<const Bf16> &key,
                       const View<const Bf16> &value, const FusedMasks &masks,
                       const View<const int64_t> &seeds, const View<Bf16> &out,
                       const View<float> &logSumExp, Workspace workspace);

bool tryFusedAttentionBackward(Device &device, const runtime::Attention &settings,
                               const View<const Bf16> &query, const View<const Bf16> &key,
                               const View<const Bf16> &value, const FusedMasks &masks,
                               const View<const int64_t> &seeds, const View<const Bf16> &out,
                               const View<const float> &logSumExp, const View<const Bf16> &dOut,
                               const View<Bf16> &dQuery, const View<float> &dKey,
                               const View<float> &dValue, Workspace workspace);

} // namespace berth::cuda
