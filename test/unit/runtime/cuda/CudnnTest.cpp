// The routines that cuDNN may take, with it and without, against double-precision references.

#include "runtime/cuda/CudnnCall.h"
#include "test/unit/runtime/cuda/RoutineTest.h"
#include "test/unit/support/Windows.h"

namespace berth::cuda {
namespace {

using simulator::machine;

/// A rounding of the result, and one of a factor.
constexpr double toleranceOfBf16 = 0x1p-7;

class CudnnTest : public RoutineTest {
protected:
  void openWithCudnn(bool allowsTf32 = false) {
    std::unique_ptr<runtime::Device> made;
    ASSERT_TRUE(createDeviceWithCudnn({.stream = stream, .allowsTf32 = allowsTf32}, made).ok());
    device.reset(static_cast<Device *>(made.release()));
  }

  /// With values that a `T` holds exactly.
  template <typename T>
  Floats heldBy(const Shape &sizes, const Shape &strides = {}) {
    return converted<float>(converted<T>(floats(sizes, strides)));
  }
};

template <typename T>
class ConvolutionTest : public CudnnTest {
protected:
  /// Returns how many of the three routines cuDNN took.
  int64_t check(const Geometry &shape, size_t pastWeight = 16 * blasBytes) {
    SCOPED_TRACE(shape.describe());
    machine().cudnnCalls = 0;
    Floats input = heldBy<T>(shape.image);
    Floats weight = heldBy<T>(shape.weight());
    Floats dOut = heldBy<T>(shape.features());
    Convolved exact(shape, input, weight, dOut);
    Workspace workspace = allocate((weight.storage.size() * 4 + 255) / 256 * 256 + pastWeight);
    auto expect = [&](auto routine, const Floats &lhs, const Floats &rhs, const Exact &product) {
      std::array in = {upload(converted<T>(lhs)), upload(converted<T>(rhs))};
      View<T> out = poisoned(HostTensor<T>(product.sizes));
      ASSERT_EQ(run([&] { routine(*device, shape.window(), in[0], in[1], {}, out, workspace); }),
                error);
      if (error.empty())
        EXPECT_TRUE(matches(converted<float>(download(out)), product, allowed));
    };
    expect(convolution<T, T>, input, weight, exact.out);
    expect(convolutionInputGradient<T, T>, dOut, weight, exact.dInput);
    expect(convolutionWeightGradient<T, T>, input, dOut, exact.dWeight);
    return machine().cudnnCalls;
  }

  double allowed = std::is_same_v<T, Bf16> ? toleranceOfBf16 : tolerance;
  std::string error;
  Geometry usual = {.image = {1, 4, 4, 32}, .filters = 32, .size = {3, 3}, .before = {1, 1}};
};

using Factors = testing::Types<float, Bf16>;
TYPED_TEST_SUITE(ConvolutionTest, Factors);

TYPED_TEST(ConvolutionTest, TakesEveryGeometryInOneBlockOfPatches) {
  for (const Geometry &shape : convolutionCases())
    EXPECT_EQ(this->check(shape), 0);
}

TYPED_TEST(ConvolutionTest, TakesBlocksThatEndWithinALineOrSpanSamples) {
  for (const Geometry &shape : convolutionCases())
    this->check(shape, blasBytes + 7 * shape.image[3] * shape.size[0] * shape.size[1] * 4);
}

TYPED_TEST(ConvolutionTest, CudnnTakesEveryWindowThatIsNoMatmul) {
  this->openWithCudnn();
  for (const Geometry &shape : convolutionCases()) {
    bool isMatmul =
        shape.size == Shape{1, 1} && shape.stride == Shape{1, 1} && shape.before == Shape{0, 0};
    EXPECT_EQ(this->check(shape), isMatmul ? 0 : 3) << shape.describe();
  }
}

TYPED_TEST(ConvolutionTest, CudnnGivesWayWithoutAnEngineOrIfThatDoesNotRun) {
  for (bool *flag : {&machine().hasAlgorithms, &machine().keepsPromises}) {
    this->openWithCudnn();
    *flag = false;
    EXPECT_EQ(this->check(this->usual), 0);
    *flag = true;
  }
}

using FloatConvolutionTest = ConvolutionTest<float>;

TEST_F(FloatConvolutionTest, RefusesAWorkspaceThatSuitsNeither) {
  openWithCudnn();
  EXPECT_EQ(check(usual, 1024), 3);
  error =
      "launch 0: a convolution needs a workspace of 17536 bytes beside its weight, but the plan "
      "gives 768";
  EXPECT_EQ(check(usual, 768), 0);
}

TEST_F(FloatConvolutionTest, RoundsToTf32WhenAllowed) {
  openWithCudnn(/*allowsTf32=*/true);
  Floats input = floats(usual.image);
  Floats weight = floats(usual.weight());
  Convolved exact(usual, input, weight, floats(usual.features()));
  std::array in = {upload(input), upload(weight)};
  View<float> out = poisoned(Floats(usual.features()));
  Workspace workspace = allocate(16 * blasBytes);
  ASSERT_EQ(run([&] {
              convolution<float, float>(*device, usual.window(), in[0], in[1], {}, out, workspace);
            }),
            "");
  EXPECT_FALSE(matches(download(out), exact.out, tolerance));
  EXPECT_TRUE(matches(download(out), exact.out, 2e-3));
}

class FusedAttentionTest : public CudnnTest {
protected:
  void SetUp() override {
    CudnnTest::SetUp();
    openWithCudnn();
  }

  Floats tensor(int64_t headCount, int64_t positions, int64_t features) {
    Shape sizes = {batch, headCount, positions, features};
    return heldBy<Bf16>(sizes, denseStrides(sizes, order));
  }

  /// Returns the calls of cuDNN in forward and backward together.
  int64_t check(const HostTensor<bool> &mask = {}) {
    machine().cudnnCalls = 0;
    Floats query = tensor(heads, queries, 16);
    Floats key = tensor(keyHeads, keys, 16);
    Floats value = tensor(keyHeads, keys, 8);
    Floats dOut = tensor(heads, queries, 8);
    HostTensor<int64_t> seeds = dropoutSeeds(settings, {batch, heads, queries}, random);
    ReferenceAttention expected(settings, query, key, value, mask, seeds, dOut, tags);

    auto halves = [&](const Floats &x) { return upload(converted<Bf16>(x)); };
    std::array in = {halves(query), halves(key), halves(value), halves(dOut)};
    View<const bool> maskIn = upload(mask);
    View<const int64_t> seedsIn = upload(seeds);
    std::array numbers = {upload(tags.ofQueries), upload(tags.ofKeys)};
    View<Bf16> out = poisoned(converted<Bf16>(dOut));
    View<float> logSumExp = poisoned(Floats({batch, heads, queries}));
    Workspace workspace = allocate(workspaceBytes);
    EXPECT_EQ(run([&] {
                attention(*device, settings, in[0], in[1], in[2], maskIn, seedsIn, numbers[0],
                          numbers[1], out, logSumExp, workspace);
              }),
              "");
    EXPECT_TRUE(matches(converted<float>(download(out)), expected.out, toleranceOfBf16));
    EXPECT_TRUE(matches(download(logSumExp), expected.logSumExp, tolerance));

    View<const Bf16> savedOut = upload(download(out));
    View<const float> savedSums = upload(download(logSumExp));
    View<Bf16> dQuery = poisoned(converted<Bf16>(query));
    std::array totals = {poisoned(key), poisoned(value)};
    EXPECT_EQ(run([&] {
                attentionBackward(*device, settings, in[0], in[1], in[2], maskIn, seedsIn,
                                  numbers[0], numbers[1], savedOut, savedSums, in[3], dQuery,
                                  totals[0], totals[1], workspace);
              }),
              "");
    EXPECT_TRUE(matches(converted<float>(download(dQuery)), expected.dQuery, toleranceOfBf16));
    EXPECT_TRUE(matches(download(totals[0]), expected.dKey, toleranceOfBf16));
    EXPECT_TRUE(matches(download(totals[1]), expected.dValue, toleranceOfBf16));
    return machine().cudnnCalls;
  }

  /// Hides the first keys of the second sample, and one more of every third row that it has.
  HostTensor<bool> maskWith(const Shape &strides) {
    HostTensor<bool> mask({batch, heads, queries, keys}, strides);
    forEachPosition(mask.sizes, [&](const Shape &at) {
      int64_t row = (strides[1] ? at[1] : 0) + (strides[2] ? at[2] : 0);
      mask[at] = (at[0] == 0 || at[3] > 2) && (row % 3 != 1 || at[3] != 4);
    });
    return mask;
  }

  runtime::Attention settings{.scale = 0.4, .causal = true, .fusedHeads = 8};
  int64_t batch = 2;
  int64_t heads = 4;
  int64_t keyHeads = 2;
  int64_t queries = 7;
  int64_t keys = 13;
  Shape order = {0, 2, 1, 3};
  Tags tags;
  size_t workspaceBytes = 1 << 20;
};

TEST_F(FusedAttentionTest, TakesSamplesKeyHeadsOrMembersInEachCall) {
  for (int64_t together : {8, 4, 2, 1}) {
    settings.fusedHeads = together;
    EXPECT_EQ(check(), 2 * batch * heads / together);
  }
  settings.causal = false;
  order = {0, 1, 2, 3};
  EXPECT_EQ(check(), 2 * batch * heads);
}

TEST_F(FusedAttentionTest, ARowThatPaddingHidesGivesZerosAndNoGradient) {
  for (int64_t together : {8, 1}) {
    settings.fusedHeads = together;
    for (const Shape &strides : {Shape{keys, 0, 0, 1}, {queries * keys, 0, 1, queries}, {}})
      EXPECT_EQ(
          check(maskWith(strides.empty() ? denseStrides({batch, heads, queries, keys}, {0, 1, 2, 3})
                                         : strides)),
          2 * batch * heads / together);
  }
}

TEST_F(FusedAttentionTest, DropsTheWeightsThatEveryTargetDoes) {
  settings.dropout = 0.3;
  EXPECT_EQ(check(), 2);
  settings.fusedHeads = 2;
  EXPECT_EQ(check(maskWith({keys, 0, 0, 1})), 8);
}

TEST_F(FusedAttentionTest, TakesAWindowAndTags) {
  settings.before = 2;
  EXPECT_EQ(check(maskWith({keys, 0, 0, 1})), 2);
  settings = {.scale = 0.4, .before = 4, .after = 3, .fusedHeads = 2};
  EXPECT_EQ(check(), 8);
  settings.relations = sameRunAndEarlier;
  tags = tagsOf(batch, heads, queries, keys, 2);
  EXPECT_EQ(check(), 8);
  EXPECT_EQ(check(maskWith({keys, 0, 0, 1})), 8);
}

TEST_F(FusedAttentionTest, GivesWayToBlocksWhereCudnnDeclines) {
  workspaceBytes = 2 * blasBytes;
  EXPECT_EQ(check(), 1);
  workspaceBytes = 1 << 20;
  machine().keepsPromises = false;
  EXPECT_EQ(check(maskWith({keys, 0, 0, 1})), 0);
}

TEST_F(FusedAttentionTest, AnOldCudnnGetsOnlyWholeTilesOfKeys) {
  machine().cudnnVersion = 91500;
  EXPECT_EQ(check(), 0);
  keys = 128;
  EXPECT_EQ(check(), 2);
}

} // namespace
} // namespace berth::cuda
