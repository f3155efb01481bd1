// The workspace of each CUDA routine, and how it runs with that much.
//
// The sizes for cuDNN are what its heuristics asked for on each GPU of passes/Target.h, which
// test_cudnn.py checks. Each leaves room for Berth's own kernels too, since a library can refuse on
// the machine what it took on paper.

#include "passes/kernels/PadProducts.h"
#include "passes/kernels/Workspace.h"

using namespace mlir;
using llvm::divideCeilSigned;

namespace berth::kernels {
namespace {

constexpr int64_t kibibyte = 1 << 10;
constexpr int64_t mebibyte = 1 << 20;
constexpr int64_t leastForCublas = 16 * kibibyte;
constexpr std::array rooms = {Target::ampleRoom, 128 * mebibyte, 32 * mebibyte, 8 * mebibyte};
/// For the blocks of a routine that cuDNN is expected to take.
constexpr int64_t spareRoom = 16 * mebibyte;

int64_t roundUp(int64_t size, int64_t unit) { return divideCeilSigned(size, unit) * unit; }

/// A routine that works in blocks gives an eighth of its workspace to cuBLAS.
int64_t withCublas(int64_t held) {
  return held + std::max(leastForCublas, held / 6) + 2 * kibibyte;
}

/// How many of `count` rows such a routine holds within `room`: at least one.
int64_t rowsWithin(int64_t room, int64_t rowBytes, int64_t count) {
  return std::clamp<int64_t>(room / 13 * 11 / rowBytes, 1, count);
}

Provision provide(std::monostate, const Target &) { return {}; }

/// cuBLAS takes up to the 4 MiB that NVIDIA recommends before sm_90, and up to the 32 MiB for later
/// GPUs where that is small beside its result.
Provision provide(const graph::Multiplication &work, const Target &target) {
  int64_t maximum = std::clamp(bytesOf(work.result) / 4, 4 * mebibyte,
                               (target.capability < 90 ? 4 : 32) * mebibyte);
  return {std::clamp(bytesOf(work.lhs) + bytesOf(work.rhs), leastForCublas, maximum), work.groups};
}

/// A tile of the weight, for as many of the result's columns as fit, in eights, and at most half.
Provision provide(const graph::QuantizedMultiplication &work, const Target &target) {
  constexpr int64_t unit = 8;
  int64_t depth = roundUp(boundsOf(work.lhs).back(), unit);
  int64_t unitBytes = unit * depth * elementBytes(work.lhs.getType());
  int64_t units = divideCeilSigned(boundsOf(work.result).back(), unit);
  int64_t held = rowsWithin(target.room, unitBytes, divideCeilSigned(units, 2));
  return {withCublas(held * unitBytes), 2 * divideCeilSigned(units, held) * work.groups};
}

//===----------------------------------------------------------------------===//
// Convolution
//===----------------------------------------------------------------------===//

Provision provide(const graph::Convolving &work, const Target &target) {
  auto [image, weight, features, _, isMatmul] = work;
  ArrayRef<int64_t> filter = boundsOf(weight);
  int64_t channels = boundsOf(image).back();
  int64_t staged = roundUp(maxElementsOf(weight) * 4, target.alignment());
  int64_t row = channels * filter[2] * filter[3] * 4;
  int64_t pixels = llvm::product_of(atBounds(shapeOf(features).drop_back()));
  int64_t held = rowsWithin(std::min(target.room, spareRoom), row, pixels);
  int64_t own = staged + withCublas(held * row);
  if (isMatmul)
    return {std::min(withCublas(held * row), 4 * mebibyte)};

  // Engines split sums and transform filters. Those for f32 also put the channels first, and those
  // for halves pad them to eight.
  int64_t wanted = staged + std::max(16 * bytesOf(weight), bytesOf(features) / 4) + 64 * kibibyte;
  if (!isHalf(image) || channels % 8 != 0 || filter[0] % 8 != 0)
    for (Value tensor : {image, features})
      wanted += bytesOf(tensor) / boundsOf(tensor).back() * roundUp(boundsOf(tensor).back(), 8);
  int64_t given = std::max(own, std::min(wanted, target.room));
  constexpr double withALesserEngine = 1.5;
  return {given, 2, given < wanted ? withALesserEngine : 1};
}

//===----------------------------------------------------------------------===//
// Attention
//===----------------------------------------------------------------------===//

class AttentionRoom {
public:
  AttentionRoom(const graph::Attending &work, const Target &target)
      : target(target), builder(work.query.getContext()), isBackward(work.isBackward),
        isHalf(berth::isHalf(work.query)), drops(work.dropout), dropsAll(work.dropout >= 1.0),
        band(work.band), varies(typeOf(work.query).varies() || typeOf(work.key).varies()),
        mask(work.mask), bias(biasOf(work)), batch(shapeOf(work.query)[0].atBounds()),
        heads(boundsOf(work.query)[1]), queries(boundsOf(work.query)[2]),
        keys(boundsOf(work.key)[2]), members(heads / boundsOf(work.key)[1]),
        features{boundsOf(work.key)[3], boundsOf(work.value)[3]} {}

  Provision provision() {
    int64_t count = suitsCudnn() ? headsForCudnn() : 0;
    if (count == 0)
      return inBlocks(target.room);
    // Berth's kernels make the masks, mend hidden rows, and widen the gradients of keys and values.
    int64_t nodes = (isBackward ? 7 : 1) + (bias.empty() ? 0 : 2) + (drops ? 1 : 0);
    int64_t spare = inBlocks(std::min(target.room, spareRoom)).workspaceBytes;
    return {.workspaceBytes = std::max(cudnnBytes(count), spare),
            .nodes = nodes * (batch * heads / count),
            .settings = {{"fusedHeads", builder.getI64IntegerAttr(count)}}};
  }

private:
  /// The samples, heads and queries along which the masks together vary. Empty without any.
  static Integers biasOf(const graph::Attending &work) {
    Integers sizes;
    auto include = [&](ArrayRef<int64_t> shape) {
      sizes.resize(3, 1);
      for (auto [size, own] : llvm::zip(llvm::reverse(sizes), llvm::reverse(shape)))
        size = std::max(size, own);
    };
    if (work.mask)
      include(boundsOf(work.mask).drop_back(rankOf(work.mask) > 0));
    if (work.keyTags) {
      include(boundsOf(work.queryTags).drop_back());
      include({boundsOf(work.keyTags)[0], boundsOf(work.keyTags)[1], 1});
    }
    return sizes;
  }

  /// cuDNN would round an added mask to 16 bits, and compile a kernel for each new size.
  bool suitsCudnn() const {
    if (band.before != runtime::AttentionBand::unbounded && queries > keys)
      return false;
    if (isBackward && drops && target.capability / 10 == 10)
      return false; // It has no deterministic kernel for that.
    int64_t widest = target.capability == 90 ? 256 : 128;
    auto fits = [&](int64_t size) { return size % 8 == 0 && size <= widest; };
    return target.hasTensorCores() && isHalf && !varies && !dropsAll &&
           llvm::all_of(features, fits) && (!mask || getElementTypeOrSelf(mask).isInteger(1)) &&
           queries > 1 && keys > 1;
  }

  /// The most that one call can take: whole samples, whole key heads, or members of one. With ample
  /// room it is at least one head, since blocks would take several times as long.
  int64_t headsForCudnn() const {
    constexpr int64_t largestHead = int64_t{4} << 30;
    int64_t room = target.room;
    if (room == Target::ampleRoom)
      room = std::clamp(cudnnBytes(1), room, largestHead);
    for (auto [unit, units] :
         {std::pair(heads, batch), {members, heads / members}, {int64_t{1}, members}})
      for (int64_t count = std::min(units, room / kibibyte); count > 0; --count)
        if (units % count == 0 && cudnnBytes(count * unit) <= room)
          return count * unit;
    return 0;
  }

  /// To be deterministic, backward stores the scores' gradients, in whole tiles.
  int64_t cudnnBytes(int64_t count) const {
    int64_t bytes = 16 * kibibyte;
    if (!bias.empty())
      bytes += std::min(bias[0], divideCeilSigned(count, heads)) * std::min(bias[1], count) *
               bias[2] * roundUp(keys, 8) * 2;
    int64_t rows = roundUp(queries, 128);
    if (drops)
      bytes += count * queries * roundUp(keys, 8) * 2;
    if (!isBackward)
      return bytes + count * rows * 4;
    int64_t ofKeys = keys * (features[0] + features[1]) * 2;
    int64_t ofHead = rows * (roundUp(keys, 128) * 2 + 8) + (members > 1 ? ofKeys : 0);
    return bytes + count * ofHead + divideCeilSigned(count, members) * ofKeys;
  }

  /// As runtime/cuda/Attention.cu cuts them. Scores are f32, and for halves have a rounded copy.
  Provision inBlocks(int64_t room) const {
    int64_t longest = band.longestRun(queries);
    int64_t row = (isBackward ? 2 : 1) * roundUp(band.width(longest, keys), 8) * (isHalf ? 6 : 4);
    int64_t held = rowsWithin(room, row, batch * heads * longest);

    int64_t positions = held / (batch * heads);
    if (positions < queries)
      positions = std::min({std::max<int64_t>(128, positions / 128 * 128), queries, held});
    int64_t together = std::min(held / positions, batch * heads);
    int64_t sharing = std::min(together, members);
    int64_t keyHeads = std::min(together / sharing, heads / members);
    int64_t samples = together / sharing / keyHeads;
    int64_t blocks = divideCeilSigned(queries, positions) * divideCeilSigned(members, sharing) *
                     divideCeilSigned(heads / members, keyHeads) * divideCeilSigned(batch, samples);

    // A product over several batch axes first lists its addresses.
    auto product = [](auto... sizes) { return ((sizes > 1) + ...) > 1 ? 2 : 1; };
    int64_t each = 1 + (isBackward ? 3 : 2) * product(samples, keyHeads, sharing) +
                   (isBackward ? 2 * sharing * product(samples, keyHeads) : 0);
    return {withCublas(held * row), blocks * each + (isBackward ? 2 : 0)};
  }

  const Target &target;
  Builder builder;
  bool isBackward, isHalf, drops, dropsAll;
  runtime::AttentionBand band;
  bool varies;
  Value mask;
  Integers bias;
  int64_t batch, heads, queries, keys;
  int64_t members; ///< The query heads that share a key head.
  std::array<int64_t, 2> features;
};

Provision provide(const graph::Attending &work, const Target &target) {
  return AttentionRoom(work, target).provision();
}

} // namespace

Provision provisionOnGpu(const graph::Work &work, const Target &target) {
  return std::visit([&](const auto &each) { return provide(each, target); }, work);
}

std::optional<int64_t> tighterRoom(ModuleOp module, const Target &target) {
  if (target.kind != TargetKind::Cuda)
    return std::nullopt;
  Target tighter = target;
  auto differs = [&](graph::Routine routine) {
    graph::Work work = routine.getRoutineCall().work;
    auto gemm = dyn_cast<graph::GemmOp>(*routine);
    int64_t padding =
        gemm ? roomToPad(gemm, target.precision == Precision::Tf32, target.capability) : 0;
    bool changes =
        (tighter.room < padding && padding <= target.room) ||
        provisionOnGpu(work, tighter).workspaceBytes != provisionOnGpu(work, target).workspaceBytes;
    return changes ? WalkResult::interrupt() : WalkResult::advance();
  };
  for (int64_t room : rooms)
    if (tighter.room = room; room < target.room && module.walk(differs).wasInterrupted())
      return room;
  return std::nullopt;
}

} // namespace berth::kernels
