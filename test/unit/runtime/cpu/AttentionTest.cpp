#include "test/unit/runtime/cpu/RoutineTest.h"

namespace berth::test {
namespace {

constexpr float infinity = math::infinity<float>;

struct Sizes {
  int64_t batch = 1;
  int64_t heads = 1;
  int64_t keyHeads = 1;
  int64_t queries = 150;
  int64_t keys = 150;
  int64_t keyFeatures = 9;
  int64_t valueFeatures = 5;
};

class AttentionTest : public RoutineTest {
protected:
  /// With the heads of a position side by side, as a projection leaves them.
  Floats interleaved(const Shape &sizes) {
    return floats(sizes, denseStrides(sizes, {0, 2, 1, 3}));
  }

  /// One [queries, keys] matrix for all heads.
  template <typename Mask, typename Rule>
  static HostTensor<Mask> maskOf(const Sizes &s, const Shape &strides, Rule rule) {
    HostTensor<Mask> mask({s.batch, s.heads, s.queries, s.keys}, {0, 0, strides[0], strides[1]});
    forEachPosition(mask.sizes, [&](const Shape &at) { mask[at] = rule(at[2], at[3]); });
    return mask;
  }

  template <typename Mask = bool>
  void check(const Sizes &s, runtime::Attention settings, const HostTensor<Mask> &mask = {},
             double tolerance = 2e-6) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(
        s.queries, s.keys, s.keyFeatures, s.valueFeatures, settings.causal, mask.strides)));
    const Floats query = interleaved({s.batch, s.heads, s.queries, s.keyFeatures});
    const Floats key = floats({s.batch, s.keyHeads, s.keys, s.keyFeatures});
    const Floats value = interleaved({s.batch, s.keyHeads, s.keys, s.valueFeatures});
    // Off centre, lest a gradient's terms cancel and leave only their rounding to compare.
    const Floats dOut =
        interleaved({s.batch, s.heads, s.queries, s.valueFeatures}).randomize(random, -0.5, 1);
    const auto seeds = dropoutSeeds(settings, {s.batch, s.heads, s.queries}, random);
    const ReferenceAttention expected(settings, query, key, value, mask, seeds, dOut, tags);

    std::array<SameBits, 5> results;
    onEachDevice([&](cpu::Device &device) {
      const auto workspace =
          allocate(device.threads() * ((64 + s.keyFeatures + s.valueFeatures) << 10));
      const auto out = poisoned(dOut);
      const auto logSumExp = poisoned(Floats(expected.logSumExp.sizes));
      cpu::attention(device, settings, upload(query), upload(key), upload(value), upload(mask),
                     upload(seeds), upload(tags.ofQueries), upload(tags.ofKeys), out, logSumExp,
                     workspace);
      const auto dQuery = poisoned(query);
      const auto dKey = poisoned(key);
      const auto dValue = poisoned(value);
      std::memset(workspace.data, 0xff, workspace.bytes);
      cpu::attentionBackward(
          device, settings, upload(query), upload(key), upload(value), upload(mask), upload(seeds),
          upload(tags.ofQueries), upload(tags.ofKeys), upload(download(out)),
          upload(download(logSumExp)), upload(dOut), dQuery, dKey, dValue, workspace);

      const std::array actual = {out, logSumExp, dQuery, dKey, dValue};
      const std::array exact = {&expected.out, &expected.logSumExp, &expected.dQuery,
                                &expected.dKey, &expected.dValue};
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_TRUE(matches(download(actual[i]), *exact[i], tolerance)) << "result " << i;
        results[i].expect(download(actual[i]));
      }
    });
  }

  Tags tags;
};

TEST_F(AttentionTest, TakesAnyNumberOfQueriesAndKeys) {
  for (auto [queries, keys] : {std::pair{2, 3}, {64, 64}, {65, 200}, {131, 70}})
    for (bool causal : {false, true})
      check({.queries = queries, .keys = keys}, {.scale = 0.7, .causal = causal});
  check({.queries = 1, .keys = 70}, {});
}

TEST_F(AttentionTest, FitsAnyNumberOfFeaturesInItsWorkspace) {
  for (auto [ofKeys, ofValues] : {std::pair{1, 1}, {64, 64}, {3, 301}, {301, 3}})
    check({.queries = 66, .keys = 20, .keyFeatures = ofKeys, .valueFeatures = ofValues},
          {.scale = 0.2});
}

TEST_F(AttentionTest, SumsOverTheHeadsThatShareKeys) {
  check({.batch = 2, .heads = 6, .keyHeads = 3, .queries = 70, .keys = 70}, {.causal = true});
  // Too few groups for the threads, which share each instead.
  check({.heads = 2, .queries = 140, .keys = 140}, {.causal = true});
}

TEST_F(AttentionTest, ObeysABoolMaskThatHidesAllPartOrNoneOfABlock) {
  const Sizes s;
  const auto window = [](int64_t i, int64_t j) { return j <= i && (i < 128 || j > 70); };
  check(s, {}, maskOf<bool>(s, {s.keys, 1}, window));
  check(s, {}, maskOf<bool>(s, {1, s.queries}, window));
  check(s, {.causal = true}, maskOf<bool>(s, {0, 1}, [](int64_t, int64_t j) { return j != 149; }));
}

TEST_F(AttentionTest, ReadsAMaskForEachHead) {
  const Sizes s = {.batch = 2, .heads = 2, .queries = 20, .keys = 75};
  HostTensor<bool> mask({2, 2, 20, 75});
  for (bool &attends : mask.storage)
    attends = random() % 2 == 0;
  check(s, {}, mask);
  check(s, {}, floats(mask.sizes));
}

TEST_F(AttentionTest, GivesZerosForFullyMaskedRows) {
  const Sizes s;
  check(s, {.causal = true}, maskOf<bool>(s, {0, 1}, [](int64_t, int64_t j) { return j > 80; }));
  check(s, {}, maskOf<bool>(s, {1, 0}, [](int64_t i, int64_t) { return i % 3 == 0; }));
  check(s, {}, maskOf<float>(s, {s.keys, 1}, [](int64_t i, int64_t j) {
          return j < i - 70 ? 0.01F * static_cast<float>(j) : -infinity;
        }));
}

TEST_F(AttentionTest, StaysWithinAWindow) {
  for (auto [queries, keys] : {std::pair{300, 300}, {200, 70}, {70, 200}})
    for (auto [before, after] : {std::pair{0, 1}, {63, 0}, {64, 5}, {130, 70}})
      check({.queries = queries, .keys = keys}, {.dropout = 0.1, .before = before, .after = after});
}

TEST_F(AttentionTest, StaysWithinTags) {
  const Sizes s = {.batch = 2, .heads = 2, .queries = 290, .keys = 200};
  for (int64_t length : {7, 64, 130}) {
    tags = tagsOf(s.batch, s.heads, s.queries, s.keys, length);
    check(s, {.relations = sameRunAndEarlier});
    check(s, {.causal = true, .before = 90, .relations = sameRunAndEarlier},
          maskOf<bool>(s, {0, 1}, [](int64_t, int64_t j) { return j % 9 != 0; }));
  }
}

TEST_F(AttentionTest, DropsTheSameWeightsInBothDirections) {
  check({.batch = 2, .heads = 4, .keyHeads = 2, .queries = 70, .keys = 90}, {.dropout = 0.3});
  check({}, {.causal = true, .dropout = 0.5});
  check({.queries = 3, .keys = 5}, {.dropout = 1});
}

TEST_F(AttentionTest, TakesScoresWhoseExponentialsOverflow) {
  // A score near 200 is itself only known to 1e-5.
  check({}, {.scale = 50}, HostTensor<bool>(), 1e-4);
}

TEST_F(AttentionTest, PassesOnANan) {
  Floats key = floats({1, 1, 70, 4});
  key[{0, 0, 3, 1}] = math::nan<float>;
  onEachDevice([&](cpu::Device &device) {
    const auto out = poisoned(Floats({1, 1, 1, 1}));
    *out.data = 0;
    cpu::attention<float, bool>(
        device, {}, upload(floats({1, 1, 1, 4})), upload(key), upload(floats({1, 1, 70, 1})), {},
        {}, {}, {}, out, poisoned(Floats({1, 1, 1})), allocate(device.threads() * (69 << 10)));
    EXPECT_TRUE(std::isnan(*out.data));
  });
}

} // namespace
} // namespace berth::test
