// Attention, in blocks of queries over batched cuBLAS, where cuDNN does not take it.
//
// A block holds whole rows of scores for 128 queries of as many heads as the workspace has room
// for, or for more queries once it has all heads, so memory grows with the number of keys and not
// with its square. A block has only the keys of its queries' band. The backward pass recomputes
// probabilities from the log-sum-exp, and takes each row's correction from dOut . out, as
// FlashAttention does (Dao et al., 2022).
//
// Every tensor is seen as [batch, key head, member, position, feature], where the members are the
// query heads that share a key head. Keys and values have a stride of 0 along members, so they are
// not expanded, and `gemm` sums their gradients.
//
// Scores are f32 even for 16-bit tensors. What is multiplied next then goes to a rounded copy.

#include "runtime/abi/AttentionDropout.h"
#include "runtime/abi/cuda/Routines.h"
#include "runtime/abi/cuda/Tile.h"
#include "runtime/cuda/FusedAttention.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Strided.h"

#include <algorithm>
#include <cmath>

namespace berth::cuda {
namespace {

enum Axis : uint8_t { Batch, KeyHead, Member, Position, Feature };

constexpr int64_t queriesPerTile = 128;

/// A warp for each row of scores.
constexpr int rowsPerTile = 4;
using RowTile = Tile<rowsPerTile, threadsPerWarp>;

constexpr int keysPerTurn = threadsPerWarp * partsPerPack;

template <typename Element>
constexpr bool rounds = !std::is_same_v<Element, float>;

/// A box of query rows, and the keys that they can see.
struct Block {
  int64_t first[Feature] = {};
  int64_t sizes[Feature] = {};
  int64_t firstKey = 0;
  int64_t keys = 0;
  int64_t rowStride = 0; ///< Of its scores, which are otherwise dense.

  __host__ __device__ int64_t rows() const {
    return sizes[Batch] * sizes[KeyHead] * sizes[Member] * sizes[Position];
  }
  Grid grid() const { return {(rows() + rowsPerTile - 1) / rowsPerTile, RowTile::threads}; }
};

/// All that hides scores from the queries of a block. The views have all keys.
template <typename Mask>
struct Masks {
  runtime::AttentionBand band;
  View<const Mask> mask;
  Tags tags;
};

/// Divides the work into blocks, and the workspace among them and cuBLAS.
template <typename Element>
class Blocking {
public:
  /// Each block needs `matrices` arrays shaped like its scores.
  Blocking(Device &device, const runtime::Attention &settings, const View<const Element> &query,
           const View<const Element> &key, Workspace workspace, int matrices)
      : device(device), band(settings.band()), matrices(matrices), keys(key.sizes[2]),
        whole{query.sizes[0], key.sizes[1], query.sizes[1] / key.sizes[1], query.sizes[2]} {
    size_t blasBytes =
        std::max(minimumBlasWorkspace, workspace.bytes / 8 / blasAlignment * blasAlignment);
    int64_t longest = band.longestRun(whole[Position]);
    size_t rowBytes = padded(band.width(longest, keys)) *
                      (sizeof(float) + (rounds<Element> ? sizeof(Element) : 0)) * matrices;
    if (workspace.bytes < blasBytes + rowBytes) {
      device.fail(runtime::Status::error(
          BERTH_INVALID_ARGUMENT,
          "attention needs %zu bytes of workspace for cuBLAS and %zu for a row of scores, but the "
          "plan gives %zu",
          blasBytes, rowBytes, workspace.bytes));
      return;
    }
    blas = {workspace.data, blasBytes};
    scratch = reinterpret_cast<float *>(static_cast<char *>(workspace.data) + blasBytes);

    // Kernels number a block's rows in 32 bits.
    auto room =
        static_cast<int64_t>(std::min<size_t>((workspace.bytes - blasBytes) / rowBytes, INT32_MAX));
    int64_t queries = std::min(longest, room / (whole[Batch] * whole[KeyHead] * whole[Member]));
    if (queries < whole[Position])
      queries = std::max(queriesPerTile, queries / queriesPerTile * queriesPerTile);
    for (Axis axis : {Position, Member, KeyHead, Batch}) {
      step[axis] = std::min(whole[axis], room);
      if (axis == Position)
        step[axis] = std::min(step[axis], queries);
      room /= step[axis];
    }
  }

  template <typename Visit>
  void forEachBlock(Visit visit) const {
    Block block;
    while (!device.failed() && block.first[Batch] < whole[Batch]) {
      for (Axis axis : {Batch, KeyHead, Member, Position})
        block.sizes[axis] = std::min(step[axis], whole[axis] - block.first[axis]);
      // Queries that are past every key still get one, which they do not see.
      block.firstKey = std::min(band.firstKey(block.first[Position]), keys - 1);
      block.keys =
          band.endKey(block.first[Position] + block.sizes[Position] - 1, keys) - block.firstKey;
      block.rowStride = padded(block.keys);
      visit(block);
      for (Axis axis : {Position, Member, KeyHead, Batch}) {
        block.first[axis] += step[axis];
        if (block.first[axis] < whole[axis] || axis == Batch)
          break;
        block.first[axis] = 0;
      }
    }
  }

  /// The block's part of a tensor that has a row for each query.
  template <typename T>
  View<T> queryRows(const Block &block, const View<T> &view) const {
    if (!view.data)
      return {};
    return cut<T>(block, view.data, view.sizes[3],
                  {view.strides[0], view.strides[1] * whole[Member], view.strides[1],
                   view.strides[2], view.strides[3]});
  }

  /// The block's part of a tensor that has a row for each key.
  template <typename T>
  View<T> keyRows(Block block, const View<T> &view) const {
    block.first[Position] = block.firstKey;
    block.sizes[Position] = block.keys;
    return cut<T>(block, view.data, view.sizes[3],
                  {view.strides[0], view.strides[1], 0, view.strides[2], view.strides[3]});
  }

  template <typename Mask>
  Masks<Mask> masks(const Block &block, const View<const Mask> &mask, Tags tags) const {
    tags.ofQueries = queryRows(block, tags.ofQueries);
    tags.ofKeys = queryRows(block, tags.ofKeys);
    return {band, queryRows(block, mask), tags};
  }

  /// One of the block's arrays in the workspace.
  View<float> matrix(const Block &block, int number) const {
    return arrayAt(block, scratch, number);
  }

  /// Where that array goes to be multiplied.
  Element *factorData(const Block &block, int number) const {
    float *first = rounds<Element> ? matrix(block, matrices).data : scratch;
    return arrayAt(block, reinterpret_cast<Element *>(first), number).data;
  }
  View<const Element> factor(const Block &block, int number) const {
    return arrayAt<const Element>(block, factorData(block, number), 0);
  }

  Workspace blasWorkspace() const { return blas; }

private:
  template <typename T>
  static View<T> arrayAt(const Block &block, T *first, int number) {
    View<T> view{.data = first + number * block.rows() * block.rowStride, .rank = Feature + 1};
    view.sizes[Feature] = block.keys;
    view.strides[Feature] = 1;
    int64_t stride = block.rowStride;
    for (Axis axis : {Position, Member, KeyHead, Batch}) {
      view.sizes[axis] = block.sizes[axis];
      view.strides[axis] = stride;
      stride *= block.sizes[axis];
    }
    return view;
  }

  /// Rows are whole packs for our kernels, and multiples of 16 bytes for cuBLAS's.
  static int64_t padded(int64_t keys) {
    constexpr int64_t unit = 16 / sizeof(Element);
    return (keys + unit - 1) / unit * unit;
  }

  template <typename T>
  static View<T> cut(const Block &block, T *data, int64_t features,
                     const int64_t (&strides)[Feature + 1]) {
    View<T> view{.data = data, .rank = Feature + 1};
    std::copy_n(strides, view.rank, view.strides);
    std::copy_n(block.sizes, Feature, view.sizes);
    view.sizes[Feature] = features;
    for (Axis axis : {Batch, KeyHead, Member, Position})
      view.data += block.first[axis] * strides[axis];
    return view;
  }

  Device &device;
  runtime::AttentionBand band;
  int matrices;
  int64_t keys;
  int64_t whole[Feature];
  int64_t step[Feature] = {};
  Workspace blas;
  float *scratch = nullptr;
};

/// The row of a block that the calling warp works on.
class Row {
public:
  __device__ Row(const Block &block, runtime::AttentionBand band)
      : number(RowTile::row<int64_t>()), keyOffset(block.firstKey) {
    auto rest = static_cast<uint32_t>(number);
    for (int axis = Position; axis >= Batch; --axis) {
      place[axis] = rest % static_cast<uint32_t>(block.sizes[axis]);
      rest /= static_cast<uint32_t>(block.sizes[axis]);
    }
    int64_t diagonal = block.first[Position] + place[Position] - keyOffset;
    firstKey = diagonal - band.before;
    lastKey = math::minsi(diagonal + band.after, block.keys - 1);
  }

  template <typename T>
  __device__ T *in(const View<T> &view) const {
    return view.data + place[Batch] * view.strides[Batch] + place[KeyHead] * view.strides[KeyHead] +
           place[Member] * view.strides[Member] + place[Position] * view.strides[Position];
  }

  /// The pack of scores from `key` on, with minus infinity for hidden keys and for padding.
  template <typename Mask>
  __device__ Pack<float> load(const float *scores, const Masks<Mask> &masks, int64_t key) const {
    Pack<float> pack = loadPack(scores + key, key <= lastKey);
    BERTH_UNROLL
    for (int part = 0; part < partsPerPack; ++part)
      pack.parts[part] = masked(pack.parts[part], masks, key + part);
    return pack;
  }

  int64_t number;
  int64_t keyOffset; ///< Of the block, from which the keys of its scores count.

private:
  template <typename Mask>
  __device__ float masked(float score, const Masks<Mask> &masks, int64_t key) const {
    auto at = [&](const auto &view) {
      return in(view) + (keyOffset + key) * view.strides[Feature];
    };
    if (key < firstKey || key > lastKey ||
        (masks.tags.count > 0 &&
         !masks.tags.admit(at(masks.tags.ofQueries), at(masks.tags.ofKeys))))
      return -INFINITY;
    if (!masks.mask.data)
      return score;
    Mask entry = *at(masks.mask);
    if constexpr (std::is_same_v<Mask, bool>)
      return entry ? score : -INFINITY;
    else
      return score + entry;
  }

  int64_t place[Feature] = {};
  int64_t firstKey = 0;
  int64_t lastKey = 0;
};

/// The dropout of a block's rows. Without seeds there is none.
struct Dropout {
  __device__ int64_t seedOf(const Row &row) const { return seeds.data ? *row.in(seeds) : 0; }
  __device__ float factor(int64_t seed, int64_t key) const {
    return seeds.data ? rule.factor(seed, key) : 1;
  }

  runtime::AttentionDropout rule;
  View<const int64_t> seeds;
};

struct Sum {
  __device__ float operator()(float x, float y) const { return x + y; }
};

/// Propagates NaN, so that a row of them is not taken for a masked one.
struct Larger {
  __device__ float operator()(float x, float y) const { return x > y || x != x ? x : y; }
};

/// Floats go back in place, and halves to their `copy`.
template <typename Element>
__device__ void storeFactors(float *place, Element *copy, const Pack<float> &pack) {
  if constexpr (rounds<Element>) {
    Pack<Element> rounded;
    BERTH_UNROLL
    for (int part = 0; part < partsPerPack; ++part)
      rounded.parts[part] = narrow<Element>(pack.parts[part]);
    storePack(copy, rounded);
  } else {
    storePack(place, pack);
  }
}

/// Turns scores into probabilities.
template <typename Element, typename Mask>
__global__ void softmaxKernel(const FaultRecord *record, Block block, Masks<Mask> masks,
                              Dropout dropout, float *scores, Element *weights,
                              View<float> logSumExp) {
  Row row(block, masks.band);
  if (record->raised || row.number >= block.rows())
    return;
  scores += row.number * block.rowStride;
  weights += row.number * block.rowStride;

  int firstKey = RowTile::lane() * partsPerPack;

  float largest = -INFINITY;
  for (int64_t key = firstKey; key < block.keys; key += keysPerTurn) {
    Pack<float> pack = row.load(scores, masks, key);
    BERTH_UNROLL
    for (float score : pack.parts)
      largest = Larger()(largest, score);
  }
  largest = RowTile::reduce(largest, Larger());
  bool hidden = largest == -INFINITY;

  float total = 0;
  for (int64_t key = firstKey; key < block.keys; key += keysPerTurn) {
    Pack<float> pack = row.load(scores, masks, key);
    BERTH_UNROLL
    for (float score : pack.parts)
      total += expf(score - largest);
  }
  total = RowTile::reduce(total, Sum());

  float inverse = 1 / total;
  int64_t seed = dropout.seedOf(row);
  for (int64_t key = firstKey; key < block.keys; key += keysPerTurn) {
    Pack<float> pack = row.load(scores, masks, key);
    BERTH_UNROLL
    for (int part = 0; part < partsPerPack; ++part) {
      float probability = hidden ? 0 : expf(pack.parts[part] - largest) * inverse;
      pack.parts[part] = probability * dropout.factor(seed, row.keyOffset + key + part);
    }
    storeFactors(scores + key, weights + key, pack);
  }
  if (RowTile::lane() == 0)
    *row.in(logSumExp) = hidden ? -INFINITY : largest + logf(total);
}

/// Turns scores into probabilities, and the probabilities' gradients into the scores'.
template <typename Element, typename Mask>
__global__ void softmaxBackwardKernel(const FaultRecord *record, Block block, Masks<Mask> masks,
                                      Dropout dropout, View<const Element> out,
                                      View<const Element> dOut, View<const float> logSumExp,
                                      float *__restrict__ scores, float *__restrict__ gradients,
                                      Element *weights, Element *dScores) {
  Row row(block, masks.band);
  if (record->raised || row.number >= block.rows())
    return;
  scores += row.number * block.rowStride;
  weights += row.number * block.rowStride;
  gradients += row.number * block.rowStride;
  dScores += row.number * block.rowStride;

  float expected = 0;
  for (int64_t feature = RowTile::lane(); feature < out.sizes[Feature]; feature += threadsPerWarp)
    expected = fmaf(widen(row.in(out)[feature]), widen(row.in(dOut)[feature]), expected);
  expected = RowTile::reduce(expected, Sum());

  float normalizer = *row.in(logSumExp);
  int64_t seed = dropout.seedOf(row);
  for (int64_t key = RowTile::lane() * partsPerPack; key < block.keys; key += keysPerTurn) {
    Pack<float> pack = row.load(scores, masks, key);
    Pack<float> gradient = loadPack(gradients + key);
    BERTH_UNROLL
    for (int part = 0; part < partsPerPack; ++part) {
      bool hidden = pack.parts[part] == -INFINITY;
      float probability = hidden ? 0 : expf(pack.parts[part] - normalizer);
      float factor = dropout.factor(seed, row.keyOffset + key + part);
      pack.parts[part] = probability * factor;
      gradient.parts[part] = hidden ? 0 : probability * (gradient.parts[part] * factor - expected);
    }
    storeFactors(scores + key, weights + key, pack);
    storeFactors(gradients + key, dScores + key, gradient);
  }
}

void clear(Device &device, const View<float> &dense) {
  device.fail(device.fill(dense.data, 0, elementCount(dense) * sizeof(float)));
}

template <typename Element, typename Mask>
constexpr bool mayBeFused = rounds<Element> && std::is_same_v<Mask, bool>;

} // namespace

template <typename Element, typename Mask>
void attention(Device &device, const runtime::Attention &settings, const View<const Element> &query,
               const View<const Element> &key, const View<const Element> &value,
               const View<const Mask> &mask, const View<const int64_t> &seeds,
               const View<const int64_t> &queryTags, const View<const int64_t> &keyTags,
               const View<Element> &out, const View<float> &logSumExp, Workspace workspace) {
  Tags tags(settings.relations, queryTags, keyTags);
  if constexpr (mayBeFused<Element, Mask>)
    if (settings.fusedHeads > 0 &&
        tryFusedAttention(device, settings, query, key, value, {mask, tags}, seeds, out, logSumExp,
                          workspace))
      return device.note(Device::onCudnn);
  device.note("blocks");
  Blocking<Element> blocking(device, settings, query, key, workspace, /*matrices=*/1);
  Workspace blas = blocking.blasWorkspace();
  auto scale = static_cast<float>(settings.scale);
  runtime::AttentionDropout rule(settings.dropout);
  blocking.forEachBlock([&](const Block &block) {
    View<float> scores = blocking.matrix(block, 0);
    gemm(device, scale, blocking.queryRows(block, query), transposed(blocking.keyRows(block, key)),
         0, scores, blas);
    device.launch(softmaxKernel<Element, Mask>, block.grid(), device.faultRecord(), block,
                  blocking.masks(block, mask, tags),
                  Dropout{rule, blocking.queryRows(block, seeds)}, scores.data,
                  blocking.factorData(block, 0), blocking.queryRows(block, logSumExp));
    gemm(device, 1, blocking.factor(block, 0), blocking.keyRows(block, value), 0,
         blocking.queryRows(block, out), blas);
  });
}

template <typename Element, typename Mask>
void attentionBackward(Device &device, const runtime::Attention &settings,
                       const View<const Element> &query, const View<const Element> &key,
                       const View<const Element> &value, const View<const Mask> &mask,
                       const View<const int64_t> &seeds, const View<const int64_t> &queryTags,
                       const View<const int64_t> &keyTags, const View<const Element> &out,
                       const View<const float> &logSumExp, const View<const Element> &dOut,
                       const View<Element> &dQuery, const View<float> &dKey,
                       const View<float> &dValue, Workspace workspace) {
  Tags tags(settings.relations, queryTags, keyTags);
  if constexpr (mayBeFused<Element, Mask>)
    if (settings.fusedHeads > 0 &&
        tryFusedAttentionBackward(device, settings, query, key, value, {mask, tags}, seeds, out,
                                  logSumExp, dOut, dQuery, dKey, dValue, workspace))
      return device.note(Device::onCudnn);
  device.note("blocks");
  Blocking<Element> blocking(device, settings, query, key, workspace, /*matrices=*/2);
  Workspace blas = blocking.blasWorkspace();
  auto scale = static_cast<float>(settings.scale);
  runtime::AttentionDropout rule(settings.dropout);
  clear(device, dKey);
  clear(device, dValue);
  blocking.forEachBlock([&](const Block &block) {
    View<const Element> queries = blocking.queryRows(block, query);
    View<const Element> keys = blocking.keyRows(block, key);
    View<const Element> dOutRows = blocking.queryRows(block, dOut);
    View<float> scores = blocking.matrix(block, 0);
    View<float> gradients = blocking.matrix(block, 1);
    gemm(device, scale, queries, transposed(keys), 0, scores, blas);
    gemm(device, 1, dOutRows, transposed(blocking.keyRows(block, value)), 0, gradients, blas);
    device.launch(softmaxBackwardKernel<Element, Mask>, block.grid(), device.faultRecord(), block,
                  blocking.masks(block, mask, tags),
                  Dropout{rule, blocking.queryRows(block, seeds)}, blocking.queryRows(block, out),
                  dOutRows, blocking.queryRows(block, logSumExp), scores.data, gradients.data,
                  blocking.factorData(block, 0), blocking.factorData(block, 1));

    View<const Element> probabilities = blocking.factor(block, 0);
    View<const Element> dScores = blocking.factor(block, 1);
    gemm(device, 1, transposed(probabilities), dOutRows, 1, blocking.keyRows(block, dValue), blas);
    gemm(device, scale, transposed(dScores), queries, 1, blocking.keyRows(block, dKey), blas);
    gemm(device, scale, dScores, keys, 0, blocking.queryRows(block, dQuery), blas);
  });
}

BERTH_INSTANTIATE(&attention<float, bool>, &attention<float, float>, &attention<Bf16, bool>,
                  &attention<Bf16, float>, &attentionBackward<float, bool>,
                  &attentionBackward<float, float>, &attentionBackward<Bf16, bool>,
                  &attentionBackward<Bf16, float>, &attention<F16, bool>, &attention<F16, float>,
                  &attentionBackward<F16, bool>, &attentionBackward<F16, float>);

} // namespace berth::cuda
