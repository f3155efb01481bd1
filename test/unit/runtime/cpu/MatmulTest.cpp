#include "runtime/cpu/Gemm.h"
#include "test/unit/runtime/cpu/RoutineTest.h"

namespace berth::test {
namespace {

constexpr size_t leastWorkspace = 64 << 10;
constexpr size_t maxWorkspace = 1 << 20;

class MatmulTest : public RoutineTest {
protected:
  void check(const Floats &lhs, const Floats &rhs, const Floats &addend = {},
             bool inPlace = false) {
    SCOPED_TRACE(testing::PrintToString(
        std::tuple(lhs.sizes, lhs.strides, rhs.sizes, rhs.strides, addend.strides)));
    const runtime::Matmul settings{.alpha = -0.75};
    const Exact expected = referenceMatmul(settings, lhs, rhs, addend);
    for (size_t bytesPerThread : {leastWorkspace, maxWorkspace}) {
      // The planner gives a small product no more than the least.
      if (bytesPerThread > leastWorkspace &&
          8 * (lhs.storage.size() + rhs.storage.size()) <= leastWorkspace)
        continue;
      std::optional<SameBits> results;
      onEachDevice([&](cpu::Device &device) {
        const auto added = upload(addend);
        const auto out = inPlace ? addend.viewOf(const_cast<float *>(added.data))
                                 : poisoned(Floats(expected.sizes));
        cpu::matmul(device, settings, upload(lhs), upload(rhs), added, out,
                    allocate(device.threads() * bytesPerThread));
        if (!results) {
          EXPECT_TRUE(matches(download(out), expected, 2e-6));
          results.emplace();
        }
        results->expect(download(out));
      });
    }
  }

  /// Each operand row-major and column-major, with padding.
  void checkLayouts(int64_t m, int64_t n, int64_t k) {
    for (const Shape &lhs : {Shape{k + 1, 1}, {1, m + 2}})
      for (const Shape &rhs : {Shape{n + 3, 1}, {1, k}})
        check(floats({m, k}, lhs), floats({k, n}, rhs));
  }
};

TEST_F(MatmulTest, ComputesEveryPartOfATile) {
  for (int64_t m : {1, 2, 3, 4, 5, 6, 19})
    for (int64_t n : {1, 3, 6, 16, 29, 48, 63, 65})
      checkLayouts(m, n, 17);
}

TEST_F(MatmulTest, SpansSeveralBlocksAlongEachAxis) {
  checkLayouts(101, 131, 70);
  checkLayouts(20, 450, 390);
  checkLayouts(50, 17, 1201);
}

TEST_F(MatmulTest, TakesNarrowShapes) {
  for (int64_t rank : {1, 8, 16}) {
    checkLayouts(rank, 320, 203);
    checkLayouts(301, rank, 203);
    checkLayouts(211, 301, rank);
  }
  checkLayouts(3, 10007, 20);
}

TEST_F(MatmulTest, CutsNarrowShapesAlongBothLongAxes) {
  for (int64_t narrow : {2, 5, 11, 32}) {
    checkLayouts(narrow, 290, 261);
    checkLayouts(97, narrow, 133);
  }
  checkLayouts(1, 50, 8200);
  checkLayouts(1, 8300, 33);
  checkLayouts(8, 8, 2051);
}

TEST_F(MatmulTest, AddsToNarrowShapesInBatches) {
  for (auto [m, n] : {std::pair<int64_t, int64_t>{7, 53}, {53, 7}}) {
    for (const Shape &order : {Shape{0, 1, 2}, {0, 2, 1}}) {
      const Floats lhs = floats({2, m, 130}, denseStrides({2, m, 130}, order));
      const Floats rhs = floats({2, 130, n}, denseStrides({2, 130, n}, order));
      for (const Shape &strides : {Shape{0, 0, 1}, {m, 1, 0}, {0, 1, m}})
        check(lhs, rhs, floats({2, m, n}, strides));
      check(lhs, rhs, floats({2, m, n}), /*inPlace=*/true);
    }
  }
}

TEST_F(MatmulTest, IgnoresTheStrideOfAnAxisOfSizeOne) {
  for (int64_t any : {0, 1, 100}) {
    check(floats({1, 7}, {any, 1}), floats({7, 1}, {1, any}), floats({1, 1}, {any, any}));
    check(floats({1, 7}, {any, 3}), floats({7, 1}, {2, any}));
    check(floats({1, 7}, {any, 3}), floats({7, 40}));
    check(floats({1, 140}, {any, 3}), floats({140, 50}));
    check(floats({50, 140}), floats({140, 1}, {2, any}));
    check(floats({25, 1}, {1, any}), floats({1, 33}, {any, 1}));
    check(floats({1, 1}, {any, any}), floats({1, 33}, {any, 2}));
  }
}

TEST_F(MatmulTest, TakesBatchesThatNestRepeatOrInterleave) {
  const Shape sizes = {2, 3, 25, 7};
  check(floats(sizes), floats({2, 3, 7, 20}), floats({2, 3, 25, 20}, {0, 20, 0, 1}));
  check(floats(sizes), floats({2, 3, 7, 4}, {0, 0, 4, 1}));
  check(floats(sizes), floats({2, 3, 7, 4}, {28, 0, 1, 7}));
  check(floats(sizes, denseStrides(sizes, {0, 2, 1, 3})), floats({2, 3, 7, 4}));
  check(floats({3, 5, 7}, {-35, 7, 1}), floats({3, 7, 4}));
}

TEST_F(MatmulTest, AddsAnAddendOnceWhateverItsStrides) {
  const Floats lhs = floats({53, 400});
  const Floats rhs = floats({400, 70});
  for (const Shape &strides : {Shape{0, 1}, {1, 0}, {0, 0}, {1, 53}, {-140, 2}})
    check(lhs, rhs, floats({53, 70}, strides));
  check(lhs, rhs, floats({53, 70}), /*inPlace=*/true);
}

/// The share of the result that the busiest thread computes, times the number of threads.
double imbalanceOf(int64_t m, int64_t n, int64_t k, int threads) {
  cpu::Split rows = {m, 6, 1};
  cpu::Split columns = cpu::Split::atMost(n, 64, 256);
  cpu::splitForThreads({.rows = m, .columns = n, .depth = k}, threads, rows, columns);
  std::vector<int64_t> done(threads);
  for (int64_t j = 0; j < columns.count; ++j)
    for (int64_t i = 0; i < rows.count; ++i)
      *std::ranges::min_element(done) += rows[i].size * columns[j].size;
  return static_cast<double>(std::ranges::max(done) * threads) / static_cast<double>(m * n);
}

TEST(SplitForThreadsTest, GivesEachThreadAnEvenShare) {
  for (int threads : {2, 3, 8})
    for (int64_t m : {197, 512, 1024})
      for (int64_t n : {576, 768, 2304, 50257})
        EXPECT_LT(imbalanceOf(m, n, 768, threads), threads == 2 ? 1.05 : 1.15)
            << m << " by " << n << " on " << threads;
}

TEST(SplitForThreadsTest, LeavesASmallProductWhole) { EXPECT_EQ(imbalanceOf(32, 128, 32, 2), 2); }

} // namespace
} // namespace berth::test
