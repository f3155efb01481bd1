// The CUDA routines in the simulator, against double-precision references.

#include "test/unit/runtime/cuda/RoutineTest.h"
#include "test/unit/support/Windows.h"

namespace berth::cuda {
namespace {

class MatmulTest : public RoutineTest {
protected:
  void check(const Floats &lhs, const Floats &rhs, const Floats &addend = {},
             bool inPlace = false) {
    SCOPED_TRACE(testing::PrintToString(std::tie(lhs.sizes, lhs.strides, rhs.sizes, rhs.strides)));
    runtime::Matmul settings{.alpha = -0.75};
    Exact expected = referenceMatmul(settings, lhs, rhs, addend);
    std::array in = {upload(lhs), upload(rhs), upload(addend)};
    View<float> out =
        inPlace ? addend.viewOf(const_cast<float *>(in[2].data)) : poisoned(Floats(expected.sizes));
    Workspace workspace = allocate(workspaceBytes);
    cudaStreamSynchronize(stream);
    simulator::machine().finishedWork = 0;
    ASSERT_EQ(run([&] { matmul(*device, settings, in[0], in[1], in[2], out, workspace); }), "");
    Floats actual = download(out);
    launches = simulator::machine().finishedWork - 2; // Less the report, and the download.
    EXPECT_EQ(bool(matches(actual, expected, tolerance)), !device->allowsTf32());
    EXPECT_TRUE(matches(actual, expected, 2e-3));
  }

  size_t workspaceBytes = blasBytes;
  int64_t launches = 0;
};

TEST_F(MatmulTest, TakesEitherLayoutWithPadding) {
  for (const Shape &lhs : {Shape{7, 1}, {9, 1}, {1, 5}, {1, 8}})
    for (const Shape &rhs : {Shape{3, 1}, {4, 1}, {1, 7}, {1, 10}})
      check(floats({5, 7}, lhs), floats({7, 3}, rhs));
}

TEST_F(MatmulTest, IgnoresTheStrideOfAnAxisOfSizeOne) {
  for (int64_t any : {0, 1, 100}) {
    check(floats({1, 7}, {any, 1}), floats({7, 1}, {1, any}));
    check(floats({1, 7}, {any, 3}), floats({7, 1}, {2, any}));
    check(floats({5, 1}, {1, any}), floats({1, 3}, {any, 1}));
    check(floats({1, 1}, {any, any}), floats({1, 3}, {any, 2}));
  }
}

TEST_F(MatmulTest, TakesBatchesThatNestRepeatOrInterleave) {
  Shape sizes = {2, 3, 5, 7};
  check(floats(sizes), floats({2, 3, 7, 4}));
  check(floats(sizes), floats({2, 3, 7, 4}, {0, 0, 4, 1}));
  check(floats(sizes), floats({2, 3, 7, 4}, {28, 0, 1, 7}));
  check(floats(sizes, denseStrides(sizes, {0, 2, 1, 3})), floats({2, 3, 7, 4}));
  check(floats({3, 5, 7}, {-35, 7, 1}), floats({3, 7, 4}));
}

TEST_F(MatmulTest, AddsABiasATransposeOrTheResultItself) {
  check(floats({2, 50, 7}), floats({2, 7, 9}), floats({2, 50, 9}, {0, 0, 1}));
  check(floats({5, 7}), floats({7, 9}), floats({5, 9}, {1, 5}));
  check(floats({5, 7}), floats({7, 9}), floats({5, 9}), /*inPlace=*/true);
}

TEST_F(MatmulTest, FoldsABiasOrAMatrixIntoOneLaunch) {
  for (const Shape &lhs : {Shape{7, 1}, {1, 5}})
    for (const Shape &addend : {Shape{0, 1}, {9, 1}, {12, 1}}) {
      check(floats({5, 7}, lhs), floats({7, 9}, {1, 7}), floats({5, 9}, addend));
      EXPECT_EQ(launches, 1);
    }
}

TEST_F(MatmulTest, CopiesTheAddendIfNoAlgorithmAddsIt) {
  simulator::machine().hasAlgorithms = false;
  for (const Shape &addend : {Shape{0, 1}, {0, 0}, {8, 1}, {9, 1}, {1, 5}, {8, -1}}) {
    check(floats({5, 7}), floats({7, 8}), floats({5, 8}, addend));
    EXPECT_EQ(launches, 2);
  }
}

TEST_F(MatmulTest, CopiesTheAddendIfTheAlgorithmThatWasFoundDoesNotRun) {
  simulator::machine().keepsPromises = false;
  check(floats({5, 7}), floats({7, 8}), floats({5, 8}, {0, 1}));
  EXPECT_EQ(launches, 2);
}

TEST_F(MatmulTest, GivesTheOddRowsOfAPaddedTransposeACallOfTheirOwn) {
  check(floats({131, 7}, {1, 132}), floats({7, 8}), floats({131, 8}), /*inPlace=*/true);
  EXPECT_EQ(launches, 2);
  check(floats({131, 7}, {1, 131}), floats({7, 8}));
  EXPECT_EQ(launches, 1);
}

TEST_F(MatmulTest, ListsBatchesThatInterleaveIfTheyAreAligned) {
  workspaceBytes = 2 * blasBytes;
  auto interleaved = [&](int64_t depth) {
    Shape sizes = {3, 5, 6, depth};
    check(floats(sizes, denseStrides(sizes, {0, 2, 1, 3})), floats({3, 5, depth, 4}));
    return launches;
  };
  EXPECT_EQ(interleaved(8), 2);
  EXPECT_EQ(interleaved(7), 3);
}

TEST_F(MatmulTest, RoundsToTf32WhenAllowed) {
  device = std::make_unique<Device>(runtime::DeviceOptions{.stream = stream, .allowsTf32 = true});
  ASSERT_TRUE(device->open().ok());
  check(floats({5, 7}), floats({7, 9}));
  check(floats({5, 7}), floats({7, 9}), floats({5, 9}));
}

// The simulator sums in runs, which it would round if cuBLAS were left to its defaults.
TEST_F(MatmulTest, RoundsASumOfBf16OnlyOnce) {
  auto halves = [&](const Shape &sizes, const Shape &strides = {}) {
    return converted<Bf16>(floats(sizes, strides));
  };
  for (const auto &addend :
       {HostTensor<Bf16>(), halves({5, 16}, {0, 1}), halves({5, 16}, {1, 5})}) {
    std::array factors = {halves({5, 600}), halves({600, 16}, {1, 600})};
    auto multiply = [&]<typename Out>(const HostTensor<Out> &added) {
      std::array in = {upload(factors[0]), upload(factors[1])};
      View<const Out> summand = upload(added);
      View<Out> out = poisoned(HostTensor<Out>({5, 16}));
      Workspace workspace = allocate(blasBytes);
      EXPECT_EQ(run([&] { matmul(*device, {}, in[0], in[1], summand, out, workspace); }), "");
      return download(out);
    };
    Floats wide = multiply(converted<float>(addend));
    EXPECT_TRUE(matches(wide,
                        referenceMatmul({}, converted<float>(factors[0]),
                                        converted<float>(factors[1]), converted<float>(addend)),
                        tolerance));
    EXPECT_TRUE(std::ranges::equal(multiply(addend).storage, converted<Bf16>(wide).storage));
  }
}

TEST_F(MatmulTest, ReportsAWorkspaceThatIsTooSmall) {
  View<const float> square = upload(floats({2, 2}));
  View<float> out = poisoned(Floats({2, 2}));
  EXPECT_THAT(run([&] { matmul(*device, {}, square, square, {}, out, {}); }),
              HasSubstr("16384 bytes, but the plan gives 0"));
}

class AttentionTest : public RoutineTest {
protected:
  Floats tensor(int64_t headCount, int64_t positions, int64_t features) {
    Shape sizes = {batch, headCount, positions, features};
    return floats(sizes, denseStrides(sizes, order));
  }

  template <typename Mask = bool>
  void check(const HostTensor<Mask> &mask = {}) {
    Floats query = tensor(heads, queries, keyFeatures);
    Floats key = tensor(keyHeads, keys, keyFeatures);
    Floats value = tensor(keyHeads, keys, valueFeatures);
    Floats dOut = tensor(heads, queries, valueFeatures);
    HostTensor<int64_t> seeds = dropoutSeeds(settings, {batch, heads, queries}, random);
    ReferenceAttention expected(settings, query, key, value, mask, seeds, dOut, tags);

    std::array in = {upload(query), upload(key), upload(value), upload(dOut)};
    View<const Mask> maskIn = upload(mask);
    View<const int64_t> seedsIn = upload(seeds);
    std::array numbers = {upload(tags.ofQueries), upload(tags.ofKeys)};
    std::array out = {poisoned(dOut), poisoned(Floats({batch, heads, queries}))};
    Workspace workspace = allocate(workspaceBytes);
    ASSERT_EQ(run([&] {
                attention(*device, settings, in[0], in[1], in[2], maskIn, seedsIn, numbers[0],
                          numbers[1], out[0], out[1], workspace);
              }),
              "");
    EXPECT_TRUE(matches(download(out[0]), expected.out, tolerance));
    EXPECT_TRUE(matches(download(out[1]), expected.logSumExp, tolerance));

    std::array saved = {upload(download(out[0])), upload(download(out[1]))};
    std::array gradients = {poisoned(query), poisoned(key), poisoned(value)};
    ASSERT_EQ(run([&] {
                attentionBackward(*device, settings, in[0], in[1], in[2], maskIn, seedsIn,
                                  numbers[0], numbers[1], saved[0], saved[1], in[3], gradients[0],
                                  gradients[1], gradients[2], workspace);
              }),
              "");
    EXPECT_TRUE(matches(download(gradients[0]), expected.dQuery, tolerance));
    EXPECT_TRUE(matches(download(gradients[1]), expected.dKey, tolerance));
    EXPECT_TRUE(matches(download(gradients[2]), expected.dValue, tolerance));
  }

  runtime::Attention settings{.scale = 0.7};
  int64_t batch = 2;
  int64_t heads = 2;
  int64_t keyHeads = 2;
  int64_t queries = 7;
  int64_t keys = 37;
  int64_t keyFeatures = 5;
  int64_t valueFeatures = 3;
  Shape order = {0, 2, 1, 3};
  Tags tags;
  size_t workspaceBytes = 1 << 20;
};

TEST_F(AttentionTest, TakesHeadsInsideOrOutsidePositions) {
  check();
  order = {0, 1, 2, 3};
  check();
}

TEST_F(AttentionTest, IsCausalWithMoreOrFewerKeysThanQueries) {
  settings.causal = true;
  check();
  std::swap(queries, keys);
  check();
  queries = 1;
  keys = 2;
  settings.causal = false;
  check();
}

TEST_F(AttentionTest, SharesKeysAmongHeads) {
  heads = 6;
  for (int64_t shared : {1, 2, 3}) {
    keyHeads = shared;
    check();
  }
}

TEST_F(AttentionTest, DropsTheSameWeightsHoweverItIsCut) {
  settings.dropout = 0.3;
  heads = 4;
  check();
  settings.causal = true;
  workspaceBytes = (16 << 10) + 1000;
  check();
}

TEST_F(AttentionTest, RunsAllHeadsOfAllSamplesInOneProduct) {
  heads = 6;
  keyFeatures = 8;
  valueFeatures = 4;
  check();
  // Of the seven products, the two that sum over the heads that share keys take a call for each.
  EXPECT_EQ(simulator::machine().blasCalls, 5 + 2 * heads / keyHeads);
}

TEST_F(AttentionTest, CutsAnyAxisToFitItsWorkspace) {
  batch = 3;
  heads = 9;
  keyHeads = 3;
  queries = keys = 4;
  settings.causal = true;
  for (size_t rows : {1, 3, 8, 24, 72}) {
    workspaceBytes = blasBytes + rows * 2 * keys * sizeof(float);
    check(floats({batch, heads, queries, keys}));
  }
}

TEST_F(AttentionTest, AFullyMaskedRowGivesZerosAndNoGradient) {
  HostTensor<bool> mask({batch, heads, queries, keys}, {queries * keys, 0, 1, queries});
  Floats bias = floats(mask.sizes, mask.strides);
  forEachPosition(mask.sizes, [&](const Shape &at) {
    mask[at] = at[2] != 3 && (at[0] + at[2] + at[3]) % 3 != 0;
    bias[at] = mask[at] ? bias[at] : -INFINITY;
  });
  check(mask);
  check(bias);
}

TEST_F(AttentionTest, SkipsTheBlocksThatCausalityHides) {
  batch = heads = keyHeads = 1;
  queries = keys = 300;
  settings.causal = true;
  check();
  // Forward has a product over each kind of feature; backward has three over 5, and two over 3.
  int64_t scores = 256 * 256 + 44 * 300;
  EXPECT_EQ(simulator::machine().multiplyAdds, scores * (5 + 3 + 3 * 5 + 2 * 3));
}

TEST_F(AttentionTest, SkipsTheKeysOutsideAWindow) {
  batch = heads = keyHeads = 1;
  queries = keys = 600;
  settings = {.dropout = 0.2, .before = 9, .after = 2};
  check();
  int64_t scores = 256 * 258 + 256 * 267 + 88 * 97;
  EXPECT_EQ(simulator::machine().multiplyAdds, scores * (5 + 3 + 3 * 5 + 2 * 3));
  keys = 20;
  check(floats({batch, heads, queries, keys}));
}

TEST_F(AttentionTest, StaysWithinTagsHoweverItIsCut) {
  heads = 4;
  queries = 30;
  settings.relations = sameRunAndEarlier;
  tags = tagsOf(batch, heads, queries, keys, 4);
  check();
  settings.before = 5;
  workspaceBytes = blasBytes + 1000;
  check(floats({batch, heads, queries, keys}));
}

TEST_F(AttentionTest, ReportsAWorkspaceWithoutRoomForOneRow) {
  View<const float> in = upload(floats({1, 1, 8, 4}));
  View<float> out = poisoned(Floats({1, 1, 8, 4}));
  View<float> logSumExp = poisoned(Floats({1, 1, 8}));
  Workspace workspace = allocate(blasBytes + 31);
  EXPECT_THAT(run([&] {
                attention<float, bool>(*device, settings, in, in, in, {}, {}, {}, {}, out,
                                       logSumExp, workspace);
              }),
              HasSubstr("32 for a row of scores"));
}

template <typename T>
class AlongAxisTest : public RoutineTest {
protected:
  HostTensor<T> numbers(const Shape &sizes, const Shape &strides = {}) {
    return HostTensor<T>(sizes, strides).randomize(random, -100, 100);
  }

  /// Some indices are out of range at each end.
  void checkScatter(int64_t axis, const HostTensor<T> &base, const Shape &sizes,
                    const Shape &indexStrides, bool inPlace = false) {
    HostTensor<int64_t> indices(sizes, indexStrides);
    indices.randomize(random, -3, static_cast<double>(base.sizes[axis] + 2));
    HostTensor<T> updates = numbers(sizes);
    std::array in = {upload(base), upload(updates)};
    View<const int64_t> indicesIn = upload(indices);
    View<T> out =
        inPlace ? base.viewOf(const_cast<T *>(in[0].data)) : poisoned(HostTensor<T>(base.sizes));
    ASSERT_EQ(run([&] { scatterAdd(*device, {axis}, in[0], indicesIn, in[1], out, {}); }), "");
    EXPECT_TRUE(matches(download(out), referenceScatterAdd({axis}, base, indices, updates), 0));
  }

  void checkCumsum(int64_t axis, const HostTensor<T> &input) {
    View<const T> in = upload(input);
    View<T> out = poisoned(HostTensor<T>(input.sizes));
    ASSERT_EQ(run([&] { cumsum(*device, {axis}, in, out, {}); }), "");
    double rounding = std::is_same_v<T, float> ? 1e-7 : 1e-14;
    EXPECT_TRUE(matches(download(out), referenceCumsum({axis}, input), rounding));
  }
};

using Summable = testing::Types<float, double, int64_t>;
TYPED_TEST_SUITE(AlongAxisTest, Summable);

TYPED_TEST(AlongAxisTest, ScatterAddHasTheBitsOfASequentialLoop) {
  this->checkScatter(0, this->numbers({13, 40}, {0, 0}), {200, 40}, {1, 0});
  this->checkScatter(0, this->numbers({13, 40}), {200, 40}, {1, 0}, /*inPlace=*/true);
  this->checkScatter(1, this->numbers({300, 11}, {1, 300}), {300, 1}, {1, 1});
  this->checkScatter(1, this->numbers({4, 6, 5}), {3, 30, 2}, {});
}

TYPED_TEST(AlongAxisTest, CumsumFollowsAnyAxisAndStride) {
  this->checkCumsum(1, this->numbers({9, 100}));
  this->checkCumsum(0, this->numbers({33, 3}));
  this->checkCumsum(1, this->numbers({2, 64, 3}, {0, -1, 64}));
  this->checkCumsum(0, this->numbers({1}));
}

TEST_F(RoutineTest, CheckIndexCountsPositionsInRowMajorOrder) {
  HostTensor<int64_t> indices({20, 30}, {1, 20});
  indices[{2, 29}] = 5;
  indices[{3, 0}] = 6;
  View<const int64_t> in = upload(indices);
  ASSERT_EQ(run([&] { checkIndex(*device, {.upper = 5}, in, {}); }), "");
  std::optional<runtime::IndexFault> fault;
  ASSERT_TRUE(device->finish(fault).ok());
  EXPECT_THAT(fault, testing::Optional(testing::FieldsAre(0, 2 * 30 + 29, 5, 0, 5)));
}

using PoolingTest = RoutineTest;

TEST_F(PoolingTest, TakesEveryGeometryAndGivesTiesToTheFirst) {
  for (const Geometry &shape : poolingCases()) {
    SCOPED_TRACE(shape.describe());
    Floats input = floats(shape.image);
    if (shape.size[0] < 10)
      input.storage = input.storage.apply([](float x) { return std::round(2 * x); });
    Floats dOut = floats(shape.features());
    Pooled exact(shape, input, dOut);
    runtime::Window window = shape.window();
    std::array in = {upload(input), upload(dOut)};
    View<float> out = poisoned(dOut);
    View<float> dInput = poisoned(input);
    HostTensor<int8_t> bits(shape.winners());
    View<int8_t> winners = poisoned(bits);

    ASSERT_EQ(run([&] {
                maxPool(*device, window, in[0], out, winners, {});
                maxPoolBackward(*device, window, in[1], bits.viewOf<const int8_t>(winners.data),
                                dInput, {});
              }),
              "");
    EXPECT_TRUE(matches(download(out), exact.largest, 0));
    EXPECT_TRUE(matches(download(dInput), exact.dLargest, tolerance));

    ASSERT_EQ(run([&] {
                averagePool(*device, window, in[0], out, {});
                averagePoolBackward(*device, window, in[1], dInput, {});
              }),
              "");
    EXPECT_TRUE(matches(download(out), exact.mean, tolerance));
    EXPECT_TRUE(matches(download(dInput), exact.dMean, tolerance));
  }
}

} // namespace
} // namespace berth::cuda
