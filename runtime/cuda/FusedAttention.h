// Attention on cuDNN's fused kernels. The arguments are those of the routines.

#pragma once

#include "runtime/abi/Bf16.h"
#include "runtime/abi/Routines.h"
#include "runtime/abi/cuda/Device.h"

namespace berth::cuda {

/// These return false, and leave anything in their results, if cuDNN does not take the work.
bool tryFusedAttention(Device &device, const runtime::Attention &settings,
                       const View<const Bf16> &query, const View<const Bf16> &key,
                       const View<const Bf16> &value, const View<const bool> &mask,
                       const View<const int64_t> &seeds, const View<Bf16> &out,
                       const View<float> &logSumExp, Workspace workspace);

bool tryFusedAttentionBackward(Device &device, const runtime::Attention &settings,
                               const View<const Bf16> &query, const View<const Bf16> &key,
                               const View<const Bf16> &value, const View<const bool> &mask,
                               const View<const int64_t> &seeds, const View<const Bf16> &out,
                               const View<const float> &logSumExp, const View<const Bf16> &dOut,
                               const View<Bf16> &dQuery, const View<float> &dKey,
                               const View<float> &dValue, Workspace workspace);

} // namespace berth::cuda
