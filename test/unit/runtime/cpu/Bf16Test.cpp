#include "test/unit/runtime/cpu/RoutineTest.h"
#include "test/unit/support/Halves.h"

namespace berth::test {
namespace {

using Halves = HostTensor<Bf16>;

class Bf16Test : public RoutineTest {
protected:
  Halves halves(const Shape &sizes, const Shape &strides = {}) {
    return converted<Bf16>(floats(sizes, strides));
  }

  template <typename Out>
  Floats multiply(cpu::Device &device, size_t bytesPerThread, const Halves &lhs, const Halves &rhs,
                  const Halves &addend, bool inPlace) {
    Shape sizes = lhs.sizes;
    sizes.back() = rhs.sizes.back();
    const auto added = upload(converted<Out>(addend));
    const auto out =
        inPlace ? addend.viewOf(const_cast<Out *>(added.data)) : poisoned(HostTensor<Out>(sizes));
    cpu::matmul(device, product, upload(lhs), upload(rhs), added, out,
                allocate(device.threads() * bytesPerThread));
    return converted<float>(download(out));
  }

  /// The sum is that of f32, whatever the workspace and the threads, and is rounded only once.
  void check(const Halves &lhs, const Halves &rhs, const Halves &addend = {},
             bool inPlace = false) {
    SCOPED_TRACE(testing::PrintToString(
        std::tuple(lhs.sizes, lhs.strides, rhs.sizes, rhs.strides, addend.strides)));
    const Exact expected = referenceMatmul(product, converted<float>(lhs), converted<float>(rhs),
                                           converted<float>(addend));
    SameBits wide;
    SameBits rounded;
    onEachDevice([&](cpu::Device &device) {
      const size_t bytes = device.threads() == 2 ? 1 << 20 : 64 << 10;
      const Floats sums = multiply<float>(device, bytes, lhs, rhs, addend, inPlace);
      if (device.threads() == 1) {
        EXPECT_TRUE(matches(sums, expected, 2e-6));
      }
      wide.expect(sums);
      rounded.expect(converted<float>(converted<Bf16>(sums)));
      rounded.expect(multiply<Bf16>(device, bytes, lhs, rhs, addend, inPlace));
    });
  }

  /// Each operand row-major and column-major, with padding.
  void checkLayouts(int64_t m, int64_t n, int64_t k) {
    for (const Shape &lhs : {Shape{k + 1, 1}, {1, m + 2}})
      for (const Shape &rhs : {Shape{n + 3, 1}, {1, k}})
        check(halves({m, k}, lhs), halves({k, n}, rhs));
  }

  const runtime::Matmul product = {.alpha = -0.75};
};

TEST(Bf16Rounding, GoesToTheNearestAndKeepsNaNs) {
  EXPECT_EQ(roundedToBf16(1 + 0x1p-8F), 1);
  EXPECT_EQ(roundedToBf16(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(roundedToBf16(-1 - 0x1.01p-8F), -1 - 0x1p-7F);
  EXPECT_EQ(roundedToBf16(std::numeric_limits<float>::max()), math::infinity<float>);
  for (uint32_t nan : {0x7f800001U, 0x7fffffffU, 0xffffffffU})
    EXPECT_TRUE(std::isnan(widen(toBf16(std::bit_cast<float>(nan)))));
}

TEST_F(Bf16Test, MatmulComputesEveryPartOfATile) {
  for (int64_t m : {1, 2, 5, 6, 19, 28})
    for (int64_t n : {1, 3, 16, 29, 48, 65})
      checkLayouts(m, n, 32 + (m % 2));
}

TEST_F(Bf16Test, MatmulSpansSeveralBlocksAlongEachAxis) {
  checkLayouts(101, 131, 70);
  checkLayouts(20, 450, 390);
  checkLayouts(50, 67, 1201);
  checkLayouts(7, 65, 5001);
}

TEST_F(Bf16Test, MatmulTakesNarrowShapes) {
  for (int64_t rank : {1, 8}) {
    checkLayouts(rank, 320, 203);
    checkLayouts(301, rank, 203);
    checkLayouts(211, 301, rank);
  }
  for (int64_t any : {0, 100}) {
    check(halves({1, 7}, {any, 3}), halves({7, 1}, {2, any}), halves({1, 1}, {any, any}));
    check(halves({25, 1}, {1, any}), halves({1, 33}, {any, 1}));
    check(halves({1, 1}, {any, any}), halves({1, 33}, {any, 2}));
  }
}

TEST_F(Bf16Test, MatmulTakesBatchesAndAnyAddend) {
  check(halves({2, 3, 25, 7}), halves({2, 3, 7, 20}, {140, 0, 1, 7}),
        halves({2, 3, 25, 20}, {0, 20, 0, 1}));
  const Halves lhs = halves({53, 600});
  const Halves rhs = halves({600, 70});
  for (const Shape &strides : {Shape{0, 1}, {1, 0}, {0, 0}, {1, 53}})
    check(lhs, rhs, halves({53, 70}, strides));
  check(lhs, rhs, halves({53, 70}), /*inPlace=*/true);
}

TEST_F(Bf16Test, RoundingAsItReadsGivesTheBitsOfARoundedCopy) {
  for (const Shape &strides : {Shape{215, 1}, {1, 301}}) {
    const Halves lhs = halves({19, 301});
    const Floats rhs = floats({301, 211}, strides);
    onEachDevice([&](cpu::Device &device) {
      const auto out = poisoned(HostTensor<float>({19, 211}));
      cpu::roundingMatmul(device, product, upload(lhs), upload(rhs), {}, out,
                          allocate(device.threads() << 16));
      SameBits same;
      same.expect(download(out));
      same.expect(multiply<float>(device, 1 << 16, lhs, converted<Bf16>(rhs), {}, false));
    });
  }
}

TEST_F(Bf16Test, AttentionIsWithinAFewRoundingsOfExact) {
  for (auto [length, keyFeatures, valueFeatures] : {std::array{131, 9, 5}, {70, 65, 80}}) {
    const runtime::Attention settings = {.scale = 0.3, .causal = true, .dropout = 0.2};
    const Shape rows = {1, 4, length};
    const Halves query = halves({1, 4, length, keyFeatures});
    const Halves key = halves({1, 2, length, keyFeatures});
    const Halves value = halves({1, 2, length, valueFeatures});
    const Halves dOut = halves({1, 4, length, valueFeatures});
    const Floats mask = floats({1, 4, length, length}, {0, 0, length, 1});
    const auto seeds = dropoutSeeds(settings, rows, random);
    const ReferenceAttention expected(settings, converted<float>(query), converted<float>(key),
                                      converted<float>(value), mask, seeds, converted<float>(dOut));
    onEachDevice([&](cpu::Device &device) {
      const auto workspace =
          allocate(device.threads() * ((64 + keyFeatures + valueFeatures) << 10));
      const auto out = poisoned(dOut);
      const auto logSumExp = poisoned(Floats(rows));
      cpu::attention(device, settings, upload(query), upload(key), upload(value), upload(mask),
                     upload(seeds), {}, {}, out, logSumExp, workspace);
      const auto dQuery = poisoned(query);
      const auto dKey = poisoned(Floats(key.sizes));
      const auto dValue = poisoned(Floats(value.sizes));
      cpu::attentionBackward(device, settings, upload(query), upload(key), upload(value),
                             upload(mask), upload(seeds), {}, {}, upload(download(out)),
                             upload(download(logSumExp)), upload(dOut), dQuery, dKey, dValue,
                             workspace);
      EXPECT_TRUE(matches(download(logSumExp), expected.logSumExp, 2e-6));
      EXPECT_TRUE(matches(converted<float>(download(out)), expected.out, 0x1p-7));
      EXPECT_TRUE(matches(converted<float>(download(dQuery)), expected.dQuery, 0x1p-7));
      EXPECT_TRUE(matches(download(dKey), expected.dKey, 0x1p-7));
      EXPECT_TRUE(matches(download(dValue), expected.dValue, 0x1p-7));
    });
  }
}

} // namespace
} // namespace berth::test
