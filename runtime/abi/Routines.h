// The library routines: work that generated code calls instead of spelling out.
//
// Each target implements every routine in its own namespace, with one calling convention:
//
//   void routine(Device &, const Settings &, const View<const T> &operand...,
//                const View<T> &result..., Workspace);
//
// so the emitter needs no code for any one of them. Results are dense in some order of their axes,
// no view is empty, and no result overlaps an operand unless a routine below says that it may.
// Routines never allocate, and give the same bits for the same inputs and thread count.

#pragma once

#include "runtime/abi/AttentionBand.h"

#include <cstdint>

namespace berth::runtime {

/// matmul(lhs, rhs, addend, out): out = alpha * lhs @ rhs + addend.
///
/// All have one rank from 2 to 4 and equal batch sizes. `lhs` and `rhs` are row- or column-major
/// with a leading dimension that BLAS accepts; `out` is row-major. `addend` is optional, has any
/// strides, and may be exactly `out`. Either all are f32, or the factors are halves (bf16 or f16)
/// and the other two are of that type or f32. Sums are in f32, and are rounded once.
///
/// roundingMatmul(the same), on the CPU only: `rhs` is f32, and is rounded to the type of `lhs`.
///
/// groupedMatmul(lhs, rhs, groups, out): out[i] = lhs[i] @ rhs[groups[i]].
/// groupedOuter(lhs, rhs, groups, addend, out): out[g] = lhs^T @ rhs over g's rows, + addend[g].
///
/// `groups` is dense. Each run of rows of one group is a `matmul`.
struct Matmul {
  double alpha = 1;
  bool tf32 = false; ///< Whether a GPU may round f32 factors to TF32.
};

/// quantizedMatmul(lhs, codes, scales, addend, out): out = lhs @ w + addend, where w is the matrix
/// that `codes` and `scales` stand for, rounded to the type of `lhs`. It never exists whole.
///
/// All have rank 2. `lhs`, `addend` and `out` are as for `matmul`. `codes` is int8_t with a last
/// stride of 1, and `scales` is f32 with any strides; both hold whole blocks, the last of which may
/// reach past the end of a row.
///
/// groupedQuantizedMatmul(lhs, codes, scales, groups, out): the groups' matrices follow each other.
struct QuantizedMatmul {
  int64_t bits = 8;        ///< 8 for int8, or 4 for NF4 and FP4.
  bool transposed = false; ///< Whether w is the transpose of that matrix.
  bool fp4 = false;
};

/// attention(query, key, value, mask, seeds, queryTags, keyTags, out, logSumExp)
/// attentionBackward(the same..., dOut, dQuery, dKey, dValue)
///
/// Tensors are f32 [batch, heads, positions, features], with a last stride of 1 and rows that do
/// not overlap. Keys and values may have fewer heads, each shared by a run of query heads.
/// `logSumExp` is row-major [batch, heads, queries]. `mask` is optional, [batch, heads, queries,
/// keys] with any strides: `bool` (true attends; also the type when absent) or `float` (added).
/// A fully masked row gives zeros, a `logSumExp` of minus infinity, and no gradient.
///
/// The tensors may all be halves instead, but for `logSumExp`, a mask, `dKey` and `dValue`. Scores
/// and sums are then still f32, and weights are rounded only to be multiplied.
///
/// `seeds` is optional, int64_t [batch, heads, queries] with any strides. With it, the softmax's
/// weights are dropped as runtime/abi/AttentionDropout.h says; `logSumExp` is of all of them.
///
/// The tags are optional together, int64_t [batch, heads, queries or keys, tags] with any strides.
/// With them, a query sees only the keys whose tags stand to its own as `relations` says; see
/// runtime/abi/AttentionTags.h.
struct Attention {
  double scale = 1;
  bool causal = false; ///< Query i attends to keys 0 to i, as well as obeying the mask.
  double dropout = 0;
  int64_t before = AttentionBand::unbounded; ///< A sliding window, which holds as well.
  int64_t after = AttentionBand::unbounded;
  int64_t relations = 0;
  int64_t fusedHeads = 0; ///< On a GPU, the query heads for each call of cuDNN; 0 for no such call.

  AttentionBand band() const { return {before, causal ? 0 : after}; }
};

/// convolution(input, weight, addend, out)
/// convolutionInputGradient(dOut, weight, addend, dInput)
/// convolutionWeightGradient(input, dOut, addend, dWeight)
/// maxPool(input, out, winners), maxPoolBackward(dOut, winners, dInput)
/// averagePool(input, out), averagePoolBackward(dOut, dInput)
///
/// Inputs and outs are row-major f32 [batch, height, width, channels], and a weight is row-major
/// [filters, channels / groups, size...]. Tap k of the window for position i of `out` lies on
/// position `i * stride - before + k * dilation` of the input, or else on padding. `addend` is
/// optional, has any strides, and may be exactly the result, to which it is added. On a GPU it is
/// always absent. A convolution's two factors may be halves; on a GPU its result then is too.
///
/// In a window the first largest element wins, or the last NaN; padding never does. `winners` is
/// row-major int8_t [batch, height, width, planes, ceil(channels / 8)]: plane p holds bit p of each
/// winner's row-major tap number, with channel c at bit c % 8 of byte c / 8. An average counts
/// padding as zeros.
struct Window {
  int64_t size[2] = {1, 1};
  int64_t stride[2] = {1, 1};
  int64_t before[2] = {0, 0};
  int64_t dilation[2] = {1, 1};
};

/// scatterAdd(base, indices, updates, out): out = base, then each update is added at its own
/// position with the coordinate along `axis` replaced by its index, clamped into range.
///
/// `indices` is int64_t, shaped like `updates`. Operands have any strides; `base` may be exactly
/// `out`. Elements are float, double, int64_t or halves, which round each addition. Floats also
/// take updates that are halves.
struct ScatterAdd {
  int64_t axis = 0;
};

/// cumsum(input, out): running sums along `axis`. Any strides; float, double or int64_t.
struct Cumsum {
  int64_t axis = 0;
};

/// checkIndex(indices): stops the step at the first int64_t element, in row-major order, that is
/// outside [lower, upper) and is not `allowed`. Any strides.
struct CheckIndex {
  int64_t lower = 0;
  int64_t upper = 0;
  int64_t allowed = 0;
};

/// setSize(count, out): copies one int64_t, which `countAt(out)` then gives to the host. On a GPU
/// that waits for the count.
struct SetSize {};

} // namespace berth::runtime
