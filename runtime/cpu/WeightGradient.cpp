// convolutionWeightGradient: the cotangent, transposed, times the patches.
//
// The result is small and the sum is long, so threads share the sum too. Its parts depend only on
// shapes, and are added in order: the bits are the same on any number of threads.

#include "runtime/cpu/Device.h"
#include "runtime/cpu/HalfVector.h"
#include "runtime/cpu/PairBlocks.h"
#include "runtime/cpu/Patches.h"

#include <sched.h>

namespace berth::cpu {
namespace {

using math::maxsi;
using math::minsi;

constexpr int64_t maxDepth = 384;
constexpr int64_t pixelStep = 128;
/// A part this long pays for adding it to the result.
constexpr int64_t shortestPart = 1024;
constexpr int64_t enoughTasks = 32;
constexpr int64_t fewestRows = 4 * tileRows;

/// An odd number of cache lines, so that a column spreads over all the sets of a cache.
constexpr int64_t paddedWidth(int64_t floats) {
  return (divideUp(floats, floatsPerLine) | 1) * floatsPerLine;
}

/// Lets the parts of each block take turns, when task `part * blocks + block` is started in order.
class Turns {
public:
  explicit Turns(int64_t blocks) : blocks(blocks) {}

  /// The task that is waited for started earlier, so it is running and will finish.
  template <typename Work>
  void take(int64_t task, const Work &work) {
    const int64_t block = task % blocks;
    std::atomic<int64_t> &finished = counters[block % queues];
    const int64_t earlierParts = task / blocks * divideUp(blocks - (block % queues), queues);
    while (finished.load() < earlierParts)
      sched_yield();
    work();
    ++finished;
  }

private:
  /// Blocks that share a queue all finish one part before any finishes the next.
  static constexpr int64_t queues = 64;
  int64_t blocks;
  std::atomic<int64_t> counters[queues] = {};
};

template <typename T>
class WeightGradient {
public:
  WeightGradient(const Patches &patches, const T *image, const View<const T> &dOut,
                 const View<const float> &addend, const View<float> &out)
      : patches(patches), image(image), dOut{dOut.data, dOut.sizes[3]},
        filters(dOut.sizes[3] / patches.groups), addend(addend), out(out) {}

  void run(Device &device, const ThreadShares &shares) const {
    if (patches.channels == 1 && filters == 1 && patches.taps() * lanes <= shares.floats())
      runDepthwise(device, shares);
    else
      runProducts(device, shares);
  }

private:
  /// Whether products take two pixels at once, as a pair of bf16 in the room of one float.
  static constexpr bool inPairs = std::is_same_v<T, Bf16> && !Widened<T>;

  // A thread's share holds a block of patches, one of the cotangent, and the sums.
  void runProducts(Device &device, const ThreadShares &shares) const {
    const int64_t room = shares.floats();
    const int64_t fitting =
        (room - (pixelStep * paddedWidth(fewestRows))) / (pixelStep + fewestRows);
    const Chunks chunks(patches, minsi(maxDepth, fitting / floatsPerLine * floatsPerLine),
                        maxDepth);
    const int64_t free = room - (pixelStep * (chunks.depth() + (2 * floatsPerLine)));
    const Split rows = Split::atMost(filters, tileRows, free / (chunks.depth() + pixelStep));
    const int64_t blocks = patches.groups * rows.count * chunks.count();
    const int64_t parts = minsi(divideUp(enoughTasks, blocks), patches.pixels() / shortestPart);
    const Split pixels = {patches.pixels(), 1, maxsi<int64_t>(parts, 1)};

    Turns turns(blocks);
    device.forEachTask(pixels.count * blocks, Dealing::InOrder, [&](int64_t task, int thread) {
      const Chunk chunk = chunks[task % chunks.count()];
      const int64_t group = task % blocks / chunks.count() / rows.count;
      Range some = rows[task / chunks.count() % rows.count];
      some.begin += group * filters;
      const Matrix<const float> sums =
          multiplyPart(group, some, chunk, pixels[task / blocks], shares.of(thread));
      turns.take(task, [&] { add(sums, some, chunk, task < blocks); });
    });
  }

  Matrix<const float> multiplyPart(int64_t group, Range rows, const Chunk &chunk, Range pixels,
                                   float *buffer) const {
    const int64_t width = roundUp(chunk.depth(), lanes);
    const Matrix<float> factors = {buffer + (pixelStep * width), paddedWidth(rows.size)};
    const Matrix<float> sums = {&factors(pixelStep, 0), width};
    const Split steps = Split::atMost(pixels.size, 1, pixelStep * (inPairs ? 2 : 1));
    for (int64_t step = 0; step < steps.count; ++step) {
      const Range some = {pixels.begin + steps[step].begin, steps[step].size};
      const Range next = {some.end(), minsi(steps.longest(), pixels.end() - some.end())};
      const Matrix<const T> cotangent = dOut.from(some.begin, rows.begin);
      const Matrix<float> addend = step > 0 ? sums : Matrix<float>{};
      const Runs upcoming =
          next.size > 0 ? patches.source(image, group, next, chunk) : destinationOf(rows, chunk);
      const Runs upcomingLhs =
          next.size > 0 ? Runs::of(cotangent.from(some.size, 0), next.size, rows.size) : Runs{};
      if constexpr (inPairs) {
        const PairPanels lhs = {reinterpret_cast<Bf16 *>(factors.data), factors.rowStride};
        const PairPanels rhs = {reinterpret_cast<Bf16 *>(buffer), width, 2 * pairPanelWidth};
        packPatches(group, some, chunk, rhs);
        packPairs(cotangent, some.size, rows.size, lhs);
        multiplyPairs<float>({.rows = rows.size,
                              .columns = chunk.depth(),
                              .depth = some.size,
                              .lhs = PairRows::transposing(lhs),
                              .rhs = rhs,
                              .addend = addend,
                              .out = sums,
                              .upcoming = upcoming,
                              .upcomingLhs = upcomingLhs});
      } else {
        const Panels rhs = {patches.build(image, group, some, chunk, buffer).data, width};
        copyPadded(cotangent, some.size, rows.size, factors);
        multiply({.rows = rows.size,
                  .columns = chunk.depth(),
                  .depth = some.size,
                  .lhs = factors.transposed(),
                  .rhs = rhs,
                  .addend = addend,
                  .out = sums,
                  .upcoming = upcoming,
                  .upcomingLhs = upcomingLhs});
      }
    }
    return sums;
  }

  /// The memory that `add` writes to. It goes there tap by tap, which no hardware foresees.
  Runs destinationOf(Range rows, const Chunk &chunk) const {
    return {out.data + (rows.begin * out.strides[0]) + (chunk.channels.begin * out.strides[1]),
            rows.size, chunk.channels.size * out.strides[1], out.strides[0]};
  }

  void packPatches(int64_t group, Range some, const Chunk &chunk, PairPanels out) const
    requires inPairs
  {
    if (patches.isIdentity()) {
      const Matrix<const T> whole = {image, patches.pixelStride()};
      return packPairs(whole.from(some.begin, (group * patches.channels) + chunk.channels.begin),
                       some.size, chunk.depth(), out);
    }
    constexpr int64_t atOnce = 8;
    alignas(Vector) float built[atOnce * maxDepth];
    for (int64_t n = 0; n < some.size; n += atOnce) {
      const Range few = {some.begin + n, minsi(atOnce, some.size - n)};
      packPairs(patches.build(image, group, few, chunk, built), few.size, chunk.depth(),
                out.from(n, 0));
    }
  }

  // With one channel and one filter to a group there is no product: vectors run across groups.
  void runDepthwise(Device &device, const ThreadShares &shares) const {
    const Split strips =
        Split::atMost(patches.groups, lanes, minsi<int64_t>(128, shares.floats() / patches.taps()));
    const Split pixels = Split::atMost(patches.pixels(), 1, shortestPart);
    const Chunk window = {{0, patches.rows.taps}, {0, patches.columns.taps}, {0, 1}};

    Turns turns(strips.count);
    device.forEachTask(
        pixels.count * strips.count, Dealing::InOrder, [&](int64_t task, int thread) {
          const Range strip = strips[task % strips.count];
          const Range some = pixels[task / strips.count];
          const Matrix<float> sums = {shares.of(thread), roundUp(strip.size, lanes)};
          __builtin_memset(sums.data, 0, patches.taps() * sums.rowStride * sizeof(float));
          patches.forEach(some, [&](const Pixel &pixel, int64_t n) {
            const Range down = patches.rows.inside(pixel.y, window.rows);
            const Range across = patches.columns.inside(pixel.x, window.columns);
            const T *factors = &dOut(some.begin + n, strip.begin);
            for (int64_t row = down.begin; row < down.end(); ++row)
              for (int64_t column = across.begin; column < across.end(); ++column)
                addProducts(image + patches.offset(pixel, row, column) + strip.begin, factors,
                            strip.size, &sums((row * window.columns.size) + column, 0));
          });
          turns.take(task, [&] { add(sums.transposed(), strip, window, task < strips.count); });
        });
  }

  BERTH_INLINE static void addProducts(const T *x, const T *y, int64_t count, float *sums) {
    for (; count > lanes; count -= lanes, x += lanes, y += lanes, sums += lanes)
      store(sums, mulAdd(load(x), load(y), load(sums)));
    store(sums, mulAdd(loadFirst(x, count), loadFirst(y, count), load(sums)));
  }

  /// Adds a row of `sums` to each of some filters. The first part brings the addend with it.
  void add(Matrix<const float> sums, Range rows, const Chunk &chunk, bool isFirst) const {
    static constexpr float zero = 0;
    const float *base = isFirst ? addend.data : out.data;
    static constexpr int64_t repeating[4] = {};
    const int64_t *strides = isFirst ? addend.strides : out.strides;
    if (base == nullptr) {
      base = &zero;
      strides = repeating;
    }
    for (int64_t row = 0; row < rows.size; ++row) {
      const float *from = &sums(row, 0);
      for (int64_t i = chunk.rows.begin; i < chunk.rows.end(); ++i) {
        for (int64_t j = chunk.columns.begin; j < chunk.columns.end(); ++j) {
          const auto offset = [&](const int64_t *steps) {
            return ((rows.begin + row) * steps[0]) + (chunk.channels.begin * steps[1]) +
                   (i * steps[2]) + (j * steps[3]);
          };
          addRun(from, base + offset(strides), strides[1], chunk.channels.size,
                 out.data + offset(out.strides), out.strides[1]);
          from += chunk.channels.size * sums.columnStride;
        }
      }
    }
  }

  BERTH_INLINE static void addRun(const float *sums, const float *base, int64_t baseStride,
                                  int64_t count, float *to, int64_t stride) {
    int64_t k = 0;
    if (stride == 1 && (baseStride == 0 || baseStride == 1))
      for (; k + lanes <= count; k += lanes)
        store(to + k, load(sums + k) + (baseStride == 1 ? load(base + k) : broadcast(*base)));
    for (; k < count; ++k)
      to[k * stride] = sums[k] + base[k * baseStride];
  }

  Patches patches;
  const T *image;
  Matrix<const T> dOut;
  int64_t filters; ///< In each group.
  const View<const float> &addend;
  const View<float> &out;
};

} // namespace

template <typename T, typename Out>
void convolutionWeightGradient(Device &device, const runtime::Window &window,
                               const View<const T> &input, const View<const T> &dOut,
                               const View<const Out> &addend, const View<Out> &dWeight,
                               Workspace workspace) {
  const Patches patches =
      Patches::of(window, input.sizes, dOut.sizes, input.sizes[3] / dWeight.sizes[1]);
  WeightGradient<T>(patches, input.data, dOut, addend, dWeight)
      .run(device, {workspace, device.threads()});
}

BERTH_INSTANTIATE(&convolutionWeightGradient<float, float>, &convolutionWeightGradient<Bf16, float>,
                  &convolutionWeightGradient<F16, float>);

} // namespace berth::cpu
