// Attention a block of scores at a time, after FlashAttention-2 (Dao, 2023).
//
// Scores are held transposed, with a row for each key and a lane for each query. The softmax then
// needs no sums across lanes, and keys and values are read where they lie, with no packing.

#include "runtime/abi/AttentionDropout.h"
#include "runtime/cpu/AttentionMask.h"
#include "runtime/cpu/AttentionProducts.h"
#include "runtime/cpu/Device.h"

namespace berth::cpu {
namespace {

using namespace masking;
using math::minsi;

/// e^x for x up to about 0. Weights too small to matter become 0, as denormals are slow.
BERTH_INLINE Vector weightOf(Vector x) {
  constexpr float negligible = -50;
  const IntVector vanishes = x < negligible;
  x = vanishes ? Vector{} : x;
  // As in math::exp: x = n ln 2 + r, and adding the shifter leaves n in the low bits.
  constexpr float shifter = 0x1.8p23F + 127;
  const Vector shifted = mulAdd(x, broadcast(0x1.715476p0F), broadcast(shifter));
  const Vector n = shifted - shifter;
  const Vector r =
      mulAdd(n, broadcast(-math::detail::ln2Low), mulAdd(n, broadcast(-math::detail::ln2High), x));
  constexpr float coefficients[] = {0.00836625881F, 0.0416674353F, 0.166665465F, 0.49999997F, 1, 1};
  Vector series = broadcast(0.00138706458F);
  BERTH_UNROLL
  for (const float coefficient : coefficients)
    series = mulAdd(series, r, broadcast(coefficient));
  const IntVector power = (__builtin_bit_cast(IntVector, shifted) & 0xff) << 23;
  return vanishes ? Vector{} : series * __builtin_bit_cast(Vector, power);
}

/// What to subtract from scores whose maximum is `x`, so that a masked row gives 0 and not NaN.
BERTH_INLINE Vector shiftFor(Vector x) { return x == minusInfinity ? Vector{} : x; }

template <typename T>
Matrix<T> headOf(const View<T> &view, int64_t batch, int64_t head) {
  return {view.data + (batch * view.strides[0]) + (head * view.strides[1]), view.strides[2],
          view.sizes[3] == 1 ? 1 : view.strides[3]};
}

void clear(Matrix<float> matrix, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row)
    __builtin_memset(&matrix(row, 0), 0, columns * sizeof(float));
}

/// The dot product of each of up to `lanes` rows of `x` with that row of `y`.
template <typename T>
Vector dotRows(Matrix<const T> x, Matrix<const T> y, int64_t rows, int64_t columns) {
  Vector parts[lanes] = {};
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; j += lanes) {
      const int64_t count = minsi<int64_t>(columns - j, lanes);
      parts[i] = mulAdd(loadFirst(&x(i, j), count), loadFirst(&y(i, j), count), parts[i]);
    }
  }
  transpose(parts);
  Vector sums = {};
  for (const Vector &part : parts)
    sums += part;
  return sums;
}

/// The inputs that both directions share. At most one mask has data.
template <typename Element>
struct Problem {
  template <typename Mask>
  Problem(const runtime::Attention &settings, const View<const Element> &query,
          const View<const Element> &key, const View<const Element> &value,
          const View<const Mask> &mask, const View<const int64_t> &seeds,
          const View<const int64_t> &queryTags, const View<const int64_t> &keyTags)
      : scale(static_cast<float>(settings.scale)), band(settings.band()),
        relations{settings.relations}, query(query), key(key), value(value), seeds(seeds),
        queryTags(queryTags), keyTags(keyTags), dropout(settings.dropout) {
    if constexpr (std::is_same_v<Mask, bool>)
      boolMask = mask;
    else
      floatMask = mask;
  }

  /// `index` counts the blocks of queries of all heads, in row-major order.
  Sight sightOf(int64_t index) const {
    const int64_t head = index / queryBlocks;
    const int64_t first = index % queryBlocks * blockSize;
    const Tags tags = {headOf(queryTags, head / heads, head % heads),
                       headOf(keyTags, head / heads, head % heads), keyTags.sizes[3], relations};
    return {band, tags, first, minsi(blockSize, queries - first), keys};
  }

  float scale;
  runtime::AttentionBand band;
  runtime::TagRelations relations;
  const View<const Element> &query;
  const View<const Element> &key;
  const View<const Element> &value;
  const View<const int64_t> &seeds;
  const View<const int64_t> &queryTags;
  const View<const int64_t> &keyTags;
  runtime::AttentionDropout dropout;
  View<const bool> boolMask;
  View<const float> floatMask;

  int64_t batches = query.sizes[0];
  int64_t heads = query.sizes[1];
  int64_t keyHeads = key.sizes[1];
  int64_t headsPerKeyHead = heads / keyHeads;
  int64_t queries = query.sizes[2];
  int64_t keys = key.sizes[2];
  int64_t keyFeatures = key.sizes[3];
  int64_t valueFeatures = value.sizes[3];
  int64_t queryBlocks = divideUp(queries, blockSize);
};

/// The dropout of up to a vector of queries, with a lane for each.
class DropoutLanes {
public:
  template <typename Element>
  DropoutLanes(const Problem<Element> &problem, const int64_t *seeds, int64_t count)
      : dropout(problem.dropout) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t seed = seeds[i * problem.seeds.strides[2]];
      low[i] = static_cast<uint32_t>(seed);
      high[i] = static_cast<uint32_t>(seed >> 32);
    }
  }

  BERTH_INLINE Vector factors(int64_t key) const {
    return dropout.drops(low, high, key) ? Vector{} : broadcast(dropout.gain);
  }

private:
  using Words [[gnu::vector_size(sizeof(Vector))]] = uint32_t;

  runtime::AttentionDropout dropout;
  Words low = {};
  Words high = {};
};

/// One block of one head's queries, with the thread's buffers.
template <typename Element>
class QueryBlock {
  using Products = AttentionProducts<Element>;

public:
  QueryBlock(const Problem<Element> &problem, int64_t index, float *workspace)
      : problem(problem), batch(index / problem.queryBlocks / problem.heads),
        head(index / problem.queryBlocks % problem.heads),
        first(index % problem.queryBlocks * blockSize), sight(problem.sightOf(index)),
        unused(workspace) {}

  template <typename T>
  Matrix<T> rowsOf(const View<T> &view) const {
    return headOf(view, batch, head).from(first, 0);
  }
  template <typename T>
  Matrix<T> keyRowsOf(const View<T> &view, int64_t key) const {
    return headOf(view, batch, head / problem.headsPerKeyHead).from(key, 0);
  }
  /// This block's part of a row-major [batch, heads, queries].
  template <typename T>
  T *elementsOf(const View<T> &view) const {
    return view.data + (((batch * problem.heads) + head) * problem.queries) + first;
  }

  /// For the block's queries from `i` on.
  DropoutLanes dropoutAt(int64_t i) const {
    return {problem, &rowsOf(problem.seeds)(i, 0), minsi<int64_t>(size - i, lanes)};
  }

  /// Takes a matrix from the workspace.
  Matrix<float> take(int64_t rows, int64_t columns = blockSize) {
    const int64_t stride = roundUp(columns, lanes);
    return {std::exchange(unused, unused + (rows * stride)), stride};
  }

  /// Fills `scores` and calls `visit(key, count)` for each block in [begin, end) that is not
  /// hidden.
  template <typename Visit>
  void forEachKeyBlock(int64_t begin, int64_t end, const Visit &visit) {
    end = minsi(end, sight.end);
    for (int64_t key = math::maxsi(begin, sight.begin); key < end; key += blockSize)
      if (const int64_t count = minsi(blockSize, end - key); computeScores(key, count))
        visit(key, count);
  }

private:
  bool computeScores(int64_t key, int64_t count) {
    if (!sight.reaches(key, key + count))
      return false;
    Effect effect = Effect::None;
    if (problem.boolMask.data != nullptr)
      effect = readMask(rowsOf(problem.boolMask).from(0, key), size, count, spare, scores);
    else if (problem.floatMask.data != nullptr)
      effect = readMask(rowsOf(problem.floatMask).from(0, key), size, count, spare, scores);
    if (effect == Effect::HidesAll)
      return false;
    products.sumOverFeatures(count, problem.keyFeatures, keyRowsOf(problem.key, key), queries,
                             problem.scale, effect == Effect::Bias ? scores : Matrix<float>{},
                             scores);
    sight.hide(scores, key, count);
    return true;
  }

  const Problem<Element> &problem;
  int64_t batch;
  int64_t head;
  int64_t first;
  Sight sight;
  float *unused;

public:
  const int64_t size = minsi(blockSize, problem.queries - first);
  const int64_t width = roundUp(size, lanes);
  const Matrix<float> scores = take(blockSize);
  /// As large as `scores`, and overwritten with it.
  const Matrix<float> spare = take(blockSize);
  const Products products = {
      size,
      take(1, Products::scratchFloats(math::maxsi(problem.keyFeatures, problem.valueFeatures)))
          .data};

private:
  const typename Products::Factor queries =
      products.acrossLanes(rowsOf(problem.query), problem.keyFeatures, take(problem.keyFeatures));
};

template <typename Element>
void forward(const Problem<Element> &problem, QueryBlock<Element> block, const View<Element> &out,
             const View<float> &logSumExp) {
  const int64_t features = problem.valueFeatures;
  const Matrix<float> weighted = block.take(features);
  clear(weighted, features, block.width);
  Vector maxima[blockSize / lanes];
  Vector totals[blockSize / lanes] = {};
  for (Vector &maximum : maxima)
    maximum = broadcast(minusInfinity);

  block.forEachKeyBlock(0, problem.keys, [&](int64_t key, int64_t count) {
    const Matrix<float> scores = block.scores;
    for (int64_t i = 0; i < block.width; i += lanes) {
      const Vector before = maxima[i / lanes];
      Vector maximum = before;
      for (int64_t j = 0; j < count; ++j) {
        const Vector score = load(&scores(j, i));
        maximum = score > maximum ? score : maximum;
      }
      const Vector shift = shiftFor(maximum);
      Vector total = {};
      for (int64_t j = 0; j < count; ++j) {
        const Vector weight = weightOf(load(&scores(j, i)) - shift);
        store(&scores(j, i), weight);
        total += weight;
      }
      if (problem.seeds.data != nullptr) {
        const DropoutLanes dropout = block.dropoutAt(i);
        for (int64_t j = 0; j < count; ++j)
          store(&scores(j, i), load(&scores(j, i)) * dropout.factors(key + j));
      }
      const Vector decay = weightOf(before - shift);
      for (int64_t f = 0; f < features; ++f)
        store(&weighted(f, i), load(&weighted(f, i)) * decay);
      maxima[i / lanes] = maximum;
      totals[i / lanes] = mulAdd(totals[i / lanes], decay, total);
    }
    block.products.sumOverKeys(count, features, block.keyRowsOf(problem.value, key), scores, 1,
                               weighted);
  });

  for (int64_t i = 0; i < block.width; i += lanes) {
    const Vector total = totals[i / lanes];
    const Vector inverse = total == 0 ? Vector{} : 1 / total;
    for (int64_t f = 0; f < features; ++f)
      store(&weighted(f, i), load(&weighted(f, i)) * inverse);
  }
  block.products.storeRows(weighted, features, block.rowsOf(out));
  float *logs = block.elementsOf(logSumExp);
  for (int64_t i = 0; i < block.size; ++i)
    logs[i] = maxima[i / lanes][i % lanes] + math::log(totals[i / lanes][i % lanes]);
}

template <typename Element>
struct Gradients {
  const View<const Element> &out;
  const View<const float> &logSumExp;
  const View<const Element> &dOut;
  const View<Element> &dQuery;
  const View<float> &dKey;
  const View<float> &dValue;
};

/// The gradients that a task computes, from the keys in [begin, end).
struct Share {
  bool ofQueries;
  bool ofKeys; ///< And of values.
  int64_t begin;
  int64_t end;
};

/// Sets the block's rows of dQuery, and adds to dKey and dValue.
template <typename Element>
void backward(const Problem<Element> &problem, QueryBlock<Element> block,
              const Gradients<Element> &tensors, Share share) {
  const int64_t keyFeatures = problem.keyFeatures;
  const int64_t valueFeatures = problem.valueFeatures;
  const AttentionProducts<Element> &products = block.products;
  const Matrix<const Element> dOut = block.rowsOf(tensors.dOut);
  const auto dOutLanes = products.acrossLanes(dOut, valueFeatures, block.take(valueFeatures));
  const Matrix<float> dQueryLanes = block.take(keyFeatures);
  clear(dQueryLanes, keyFeatures, block.width);

  // The weighted mean of a query's dWeights is out . dOut.
  Vector means[blockSize / lanes];
  Vector shifts[blockSize / lanes];
  for (int64_t i = 0; i < block.width; i += lanes) {
    const int64_t count = minsi<int64_t>(block.size - i, lanes);
    means[i / lanes] =
        dotRows(block.rowsOf(tensors.out).from(i, 0), dOut.from(i, 0), count, valueFeatures);
    shifts[i / lanes] = shiftFor(loadFirst(block.elementsOf(tensors.logSumExp) + i, count));
  }
  typename AttentionProducts<Element>::Factor dOutRows;
  typename AttentionProducts<Element>::Factor queryRows;
  if (share.ofKeys) {
    dOutRows = products.asRows(dOut, valueFeatures, block.take(blockSize, valueFeatures));
    queryRows = products.asRows(block.rowsOf(problem.query), keyFeatures,
                                block.take(blockSize, keyFeatures));
  }

  block.forEachKeyBlock(share.begin, share.end, [&](int64_t key, int64_t count) {
    const Matrix<float> weights = block.scores;
    const Matrix<float> dScores = block.spare;
    products.sumOverFeatures(count, valueFeatures, block.keyRowsOf(problem.value, key), dOutLanes,
                             1, {}, dScores);
    for (int64_t i = 0; i < block.width; i += lanes) {
      const Vector shift = shifts[i / lanes];
      const Vector mean = means[i / lanes];
      const auto differentiate = [&](const auto &factorsAt) {
        for (int64_t j = 0; j < count; ++j) {
          const Vector weight = weightOf(load(&weights(j, i)) - shift);
          const Vector factors = factorsAt(key + j);
          store(&weights(j, i), weight * factors);
          store(&dScores(j, i), weight * ((load(&dScores(j, i)) * factors) - mean));
        }
      };
      if (problem.seeds.data != nullptr)
        differentiate([dropout = block.dropoutAt(i)](int64_t at) { return dropout.factors(at); });
      else
        differentiate([](int64_t) { return broadcast(1); });
    }
    if (share.ofQueries)
      products.sumOverKeys(count, keyFeatures, block.keyRowsOf(problem.key, key), dScores,
                           problem.scale, dQueryLanes);
    if (share.ofKeys) {
      products.sumOverQueries(count, valueFeatures, weights, dOutRows, 1,
                              block.keyRowsOf(tensors.dValue, key));
      products.sumOverQueries(count, keyFeatures, dScores, queryRows, problem.scale,
                              block.keyRowsOf(tensors.dKey, key));
    }
  });
  if (share.ofQueries)
    products.storeRows(dQueryLanes, keyFeatures, block.rowsOf(tensors.dQuery));
}

template <typename Element>
void runForward(Device &device, const Problem<Element> &problem, const View<Element> &out,
                const View<float> &logSumExp, Workspace workspace) {
  const ThreadShares buffers(workspace, device.threads());
  const int64_t blocks = problem.batches * problem.heads * problem.queryBlocks;
  // Backwards, so that a causal mask leaves the short tasks for the end.
  device.forEachTask(blocks, [&](int64_t task, int thread) {
    forward(problem, QueryBlock<Element>(problem, blocks - 1 - task, buffers.of(thread)), out,
            logSumExp);
  });
}

template <typename Element>
void runBackward(Device &device, const Problem<Element> &problem, const Gradients<Element> &tensors,
                 Workspace workspace) {
  const ThreadShares buffers(workspace, device.threads());
  // A group is a head of keys, with the heads of queries that share it.
  const int64_t groups = problem.batches * problem.keyHeads;
  const int64_t blocksPerGroup = problem.headsPerKeyHead * problem.queryBlocks;
  const auto runGroup = [&](int64_t group, Share share, int thread) {
    for (const View<float> *gradient : {&tensors.dKey, &tensors.dValue})
      clear(headOf(*gradient, group / problem.keyHeads, group % problem.keyHeads)
                .from(share.begin, 0),
            share.end - share.begin, gradient->sizes[3]);
    for (int64_t index = group * blocksPerGroup; index < (group + 1) * blocksPerGroup; ++index)
      if (!device.isAbandoned() &&
          (share.ofQueries || problem.sightOf(index).reaches(share.begin, share.end)))
        backward(problem, QueryBlock<Element>(problem, index, buffers.of(thread)), tensors, share);
  };

  // A task for each group takes five products a block, but may leave threads idle. Computing the
  // gradients of keys and of queries apart takes seven, in many tasks. Both give the same bits.
  if (5 * roundUp(groups, device.threads()) <= 7 * groups) {
    device.forEachTask(groups, [&](int64_t group, int thread) {
      runGroup(group, {true, true, 0, problem.keys}, thread);
    });
    return;
  }
  constexpr int64_t keysPerTask = 2 * blockSize;
  const int64_t keyTasks = groups * divideUp(problem.keys, keysPerTask);
  const int64_t tasks = keyTasks + (groups * blocksPerGroup);
  device.forEachTask(tasks, Dealing::InOrder, [&](int64_t task, int thread) {
    if (task >= keyTasks)
      return backward(problem, QueryBlock<Element>(problem, tasks - 1 - task, buffers.of(thread)),
                      tensors, {true, false, 0, problem.keys});
    const int64_t begin = task / groups * keysPerTask;
    runGroup(task % groups, {false, true, begin, minsi(begin + keysPerTask, problem.keys)}, thread);
  });
}

} // namespace

template <typename Element, typename Mask>
void attention(Device &device, const runtime::Attention &settings, const View<const Element> &query,
               const View<const Element> &key, const View<const Element> &value,
               const View<const Mask> &mask, const View<const int64_t> &seeds,
               const View<const int64_t> &queryTags, const View<const int64_t> &keyTags,
               const View<Element> &out, const View<float> &logSumExp, Workspace workspace) {
  runForward<Element>(device, {settings, query, key, value, mask, seeds, queryTags, keyTags}, out,
                      logSumExp, workspace);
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
  runBackward<Element>(device, {settings, query, key, value, mask, seeds, queryTags, keyTags},
                       {out, logSumExp, dOut, dQuery, dKey, dValue}, workspace);
}

BERTH_INSTANTIATE(&attention<float, bool>, &attention<float, float>, &attention<Bf16, bool>,
                  &attention<Bf16, float>, &attentionBackward<float, bool>,
                  &attentionBackward<float, float>, &attentionBackward<Bf16, bool>,
                  &attentionBackward<Bf16, float>, &attention<F16, bool>, &attention<F16, float>,
                  &attentionBackward<F16, bool>, &attentionBackward<F16, float>);

} // namespace berth::cpu
