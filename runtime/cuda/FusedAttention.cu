// Attention on cuDNN's fused kernels, for as many heads at a time as the plan says.
//
// A mask becomes a bias that is finite, since kernels differ in what they make of a row that is all
// minus infinity. Such a row is told by its log-sum-exp, and mended afterwards. cuDNN gives the
// gradients of keys and values in 16 bits, so they pass through the workspace. So does the mask of
// dropout, which is Berth's own and not one that cuDNN draws.

#include "runtime/cuda/FusedAttention.h"

#include "runtime/abi/AttentionDropout.h"
#include "runtime/cuda/CudnnCall.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Strided.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace berth::cuda {
namespace {

enum Axis : uint8_t { Batch, Head, Position, Feature };

/// Far below any score, and yet so small that rounding a multiple of it cannot overflow an `exp`.
template <typename Half>
constexpr float hiddenBias = std::is_same_v<Half, F16> ? -65504 : -0x1p26F;
/// cuDNN reads 16 bytes at a time.
constexpr int64_t rowUnit = 8;

/// The masks are all shaped like the bias, without its padding.
template <typename Half>
__global__ void biasKernel(FusedMasks masks, int64_t keys, int64_t paddedKeys, Half *bias,
                           int64_t count) {
  int64_t position = threadInGrid();
  if (position >= count)
    return;
  int64_t key = position % paddedKeys;
  auto at = [&](const auto &view) { return elementAt(view, position / paddedKeys * keys + key); };
  bool attends =
      key < keys && (!masks.mask.data || *at(masks.mask)) &&
      (masks.tags.count == 0 || masks.tags.admit(at(masks.tags.ofQueries), at(masks.tags.ofKeys)));
  bias[position] = narrow<Half>(attends ? 0 : hiddenBias<Half>);
}

/// A thread for each pack of `kept`, which is dense.
template <typename Half>
__global__ void keptKernel(runtime::AttentionDropout rule, View<const int64_t> seeds,
                           int64_t paddedKeys, Half *kept, int64_t count) {
  int64_t position = threadInGrid() * partsPerPack;
  if (position >= count)
    return;
  int64_t seed = *elementAt(seeds, position / paddedKeys);
  Pack<Half> pack;
  BERTH_UNROLL
  for (int i = 0; i < partsPerPack; ++i)
    pack.parts[i] = narrow<Half>(rule.factor(seed, position % paddedKeys + i) == 0 ? 0 : 1);
  storePack(kept + position, pack);
}

/// A thread for each row. `logSumExp` is dense.
template <typename Half>
__global__ void mendHiddenRowsKernel(View<Half> out, float *logSumExp, int64_t rows) {
  int64_t row = threadInGrid();
  if (row >= rows || !(logSumExp[row] < hiddenBias<Half> / 2))
    return;
  logSumExp[row] = -INFINITY;
  Half *features = elementAt(out, row * out.sizes[Feature]);
  for (int64_t feature = 0; feature < out.sizes[Feature]; ++feature)
    features[feature] = Half();
}

/// With 0 for a hidden row, each of its weights is the `exp` of the bias, which is 0.
__global__ void finiteKernel(const float *logSumExp, float *finite, int64_t rows) {
  if (int64_t row = threadInGrid(); row < rows)
    finite[row] = logSumExp[row] == -INFINITY ? 0 : logSumExp[row];
}

/// A thread for each pack of `part`, which is dense.
template <typename Half>
__global__ void widenKernel(const Half *part, View<float> total, bool adds, int64_t count) {
  int64_t position = threadInGrid() * partsPerPack;
  if (position >= count)
    return;
  float *place = elementAt(total, position);
  Pack<Half> halves = loadPack(part + position);
  Pack<float> sum = loadPack<float>(place, adds);
  BERTH_UNROLL
  for (int i = 0; i < partsPerPack; ++i)
    sum.parts[i] += widen(halves.parts[i]);
  storePack(place, sum);
}

/// The heads of one call: those of whole samples, or a run of one sample's.
template <typename Half>
class Group {
public:
  Group(Device &device, CudnnGraph::Kind kind, const runtime::Attention &settings,
        const View<const Half> &query, const View<const Half> &key, int64_t first,
        Workspace workspace)
      : call(device, kind), device(device), rest(workspace), dropout(settings.dropout),
        queries(query.sizes[Position]), keys(key.sizes[Position]),
        members(query.sizes[Head] / key.sizes[Head]), firstSample(first / query.sizes[Head]),
        firstHead(first % query.sizes[Head]),
        heads(std::min(settings.fusedHeads, query.sizes[Head])),
        samples(settings.fusedHeads / heads) {
    call.graph.scale = static_cast<float>(settings.scale);
    call.graph.band = settings.band();
    set(CudnnGraph::Query, ofQueries(query));
    set(CudnnGraph::Key, ofKeys(key));
  }

  template <typename T>
  View<T> ofQueries(const View<T> &view) const {
    return cut(view, firstHead, heads);
  }
  template <typename T>
  View<T> ofKeys(const View<T> &view) const {
    return cut(view, firstHead / members, std::max<int64_t>(1, heads / members));
  }
  /// Whether an earlier group had the same keys.
  bool continuesKeys() const { return firstHead % members != 0; }

  /// A dense tensor in the workspace.
  template <typename T>
  View<T> take(std::array<int64_t, 4> sizes) {
    View<T> view = {.data = static_cast<T *>(rest.data), .rank = 4};
    int64_t count = 1;
    for (int axis = Feature; axis >= Batch; count *= sizes[axis--]) {
      view.sizes[axis] = sizes[axis];
      view.strides[axis] = count;
    }
    size_t bytes = (count * sizeof(T) + blasAlignment - 1) / blasAlignment * blasAlignment;
    isPossible &= bytes <= rest.bytes;
    bytes = std::min(bytes, rest.bytes);
    rest = {static_cast<char *>(rest.data) + bytes, rest.bytes - bytes};
    return view;
  }

  /// cuDNN looks at the stride of an axis of size 1 too.
  template <typename T>
  void set(CudnnGraph::Port port, View<T> view) {
    int64_t extent = 0;
    for (Axis axis : {Batch, Head, Position, Feature})
      extent = std::max(extent, view.sizes[axis] > 1 ? view.sizes[axis] * view.strides[axis] : 0);
    for (Axis axis : {Batch, Head, Position}) {
      if (view.sizes[axis] == 1)
        view.strides[axis] = std::max(extent, view.strides[Position]);
      isPossible &= view.strides[axis] % rowUnit == 0;
    }
    call.set(port, view);
  }

  void setLogSumExp(const float *rows) {
    call.set(
        CudnnGraph::LogSumExp,
        View<const float>{rows, 4, {samples, heads, queries, 1}, {heads * queries, queries, 1, 1}});
  }

  /// Comes after all else that the call takes. If cuDNN accepts it, the masks are then made.
  bool prepare(FusedMasks masks, const View<const int64_t> &seeds) {
    int64_t padded = (keys + rowUnit - 1) / rowUnit * rowUnit;
    View<Half> bias, kept;
    if (masks.hideAny()) {
      std::array<int64_t, 4> sizes = fitToBias(masks);
      bias = take<Half>({sizes[Batch], sizes[Head], sizes[Position], padded});
      setScores(CudnnGraph::Bias, bias);
    }
    if (seeds.data) {
      kept = take<Half>({samples, heads, queries, padded});
      setScores(CudnnGraph::Kept, kept);
      call.graph.gain = dropout.gain;
    }
    if (!isPossible || !call.isAccepted(rest))
      return false;
    if (masks.hideAny())
      device.launch(biasKernel<Half>, Grid::covering(elementCount(bias)), masks, keys, padded,
                    bias.data, elementCount(bias));
    if (seeds.data)
      device.launch(keptKernel<Half>, Grid::covering(elementCount(kept) / partsPerPack), dropout,
                    ofQueries(seeds), padded, kept.data, elementCount(kept));
    return true;
  }

  CudnnCall call;

private:
  /// Cuts the masks to this group, and gives them one shape: 1 along each axis where none varies.
  std::array<int64_t, 4> fitToBias(FusedMasks &masks) const {
    std::array<int64_t, 4> sizes = {samples, heads, queries, keys};
    for (Axis axis : {Batch, Head, Position})
      if ((masks.mask.strides[axis] | masks.tags.ofQueries.strides[axis] |
           masks.tags.ofKeys.strides[axis]) == 0)
        sizes[axis] = 1;
    auto fit = [&](auto &view) {
      view = ofQueries(view);
      view.rank = 4;
      std::copy_n(sizes.begin(), 4, view.sizes);
    };
    fit(masks.mask);
    fit(masks.tags.ofQueries);
    fit(masks.tags.ofKeys);
    return sizes;
  }

  /// `padded` may have one row for all queries.
  void setScores(CudnnGraph::Port port, View<Half> padded) {
    if (std::exchange(padded.sizes[Position], queries) == 1)
      padded.strides[Position] = 0;
    padded.sizes[Feature] = keys;
    call.set(port, padded);
  }

  template <typename T>
  View<T> cut(View<T> view, int64_t head, int64_t count) const {
    view.data += firstSample * view.strides[Batch] + head * view.strides[Head];
    view.sizes[Batch] = samples;
    view.sizes[Head] = count;
    return view;
  }

  Device &device;
  Workspace rest;
  bool isPossible = true;
  runtime::AttentionDropout dropout;
  int64_t queries;
  int64_t keys;
  int64_t members;
  int64_t firstSample;
  int64_t firstHead;
  int64_t heads;
  int64_t samples;
};

template <typename T>
std::array<int64_t, 4> sizesOf(const View<T> &view) {
  return {view.sizes[Batch], view.sizes[Head], view.sizes[Position], view.sizes[Feature]};
}

} // namespace

template <typename Half>
bool tryFusedAttention(Device &device, const runtime::Attention &settings,
                       const View<const Half> &query, const View<const Half> &key,
                       const View<const Half> &value, const FusedMasks &masks,
                       const View<const int64_t> &seeds, const View<Half> &out,
                       const View<float> &logSumExp, Workspace workspace) {
  int64_t queries = query.sizes[Position];
  int64_t rows = settings.fusedHeads * queries;
  for (int64_t first = 0; first < query.sizes[Batch] * query.sizes[Head];
       first += settings.fusedHeads) {
    Group<Half> group(device, CudnnGraph::Kind::Attention, settings, query, key, first, workspace);
    group.set(CudnnGraph::Value, group.ofKeys(value));
    group.set(CudnnGraph::Out, group.ofQueries(out));
    float *sums = logSumExp.data + first * queries;
    View<float> staged =
        startsPack(sums) ? View<float>{sums} : group.template take<float>({1, 1, 1, rows});
    group.setLogSumExp(staged.data);
    if (!group.prepare(masks, seeds) || !group.call.run())
      return false;
    copyView<float>(device, {staged.data, 1, {rows}, {1}}, {sums, 1, {rows}, {1}});
    if (masks.hideAny())
      device.launch(mendHiddenRowsKernel<Half>, Grid::covering(rows), group.ofQueries(out), sums,
                    rows);
  }
  return true;
}

template <typename Half>
bool tryFusedAttentionBackward(Device &device, const runtime::Attention &settings,
                               const View<const Half> &query, const View<const Half> &key,
                               const View<const Half> &value, const FusedMasks &masks,
                               const View<const int64_t> &seeds, const View<const Half> &out,
                               const View<const float> &logSumExp, const View<const Half> &dOut,
                               const View<Half> &dQuery, const View<float> &dKey,
                               const View<float> &dValue, Workspace workspace) {
  int64_t queries = query.sizes[Position];
  int64_t rows = settings.fusedHeads * queries;
  for (int64_t first = 0; first < query.sizes[Batch] * query.sizes[Head];
       first += settings.fusedHeads) {
    Group<Half> group(device, CudnnGraph::Kind::AttentionBackward, settings, query, key, first,
                      workspace);
    group.set(CudnnGraph::Value, group.ofKeys(value));
    group.set(CudnnGraph::Out, group.ofQueries(out));
    group.set(CudnnGraph::DOut, group.ofQueries(dOut));
    group.set(CudnnGraph::DQuery, group.ofQueries(dQuery));
    std::array totals = {group.ofKeys(dKey), group.ofKeys(dValue)};
    std::array parts = {group.template take<Half>(sizesOf(totals[0])),
                        group.template take<Half>(sizesOf(totals[1]))};
    group.set(CudnnGraph::DKey, parts[0]);
    group.set(CudnnGraph::DValue, parts[1]);
    const float *sums = logSumExp.data + first * queries;
    float *staged = masks.hideAny() || !startsPack(sums)
                        ? group.template take<float>({1, 1, 1, rows}).data
                        : nullptr;
    group.setLogSumExp(staged ? staged : sums);
    if (!liesInPacks(dKey) || !liesInPacks(dValue) || !group.prepare(masks, seeds))
      return false;

    if (staged)
      device.launch(finiteKernel, Grid::covering(rows), sums, staged, rows);
    if (!group.call.run())
      return false;
    for (int i : {0, 1}) {
      int64_t count = elementCount(totals[i]);
      device.launch(widenKernel<Half>, Grid::covering(count / partsPerPack), parts[i].data,
                    totals[i], group.continuesKeys(), count);
    }
  }
  return true;
}

BERTH_INSTANTIATE(&tryFusedAttention<Bf16>, &tryFusedAttention<F16>,
                  &tryFusedAttentionBackward<Bf16>, &tryFusedAttentionBackward<F16>);

} // namespace berth::cuda
