#include "test/unit/runtime/cpu/RoutineTest.h"

namespace berth::test {
namespace {

using Indices = HostTensor<int64_t>;

class IndexingTest : public RoutineTest {
protected:
  template <typename T>
  HostTensor<T> numbers(const Shape &sizes, const Shape &strides = {}) {
    return HostTensor<T>(sizes, strides).randomize(random, -100, 100);
  }

  /// Some indices are out of range.
  template <typename T>
  void checkScatter(int64_t axis, const HostTensor<T> &base, const Shape &sizes,
                    const Shape &indexStrides = {}, bool inPlace = false) {
    SCOPED_TRACE(testing::PrintToString(std::tuple(axis, base.sizes, sizes)));
    const Indices indices =
        Indices(sizes, indexStrides).randomize(random, -2, base.sizes[axis] + 2.0);
    const HostTensor<T> updates = numbers<T>(sizes);
    const Exact expected = referenceScatterAdd({axis}, base, indices, updates);
    onEachDevice([&](cpu::Device &device) {
      const auto before = upload(base);
      const auto out =
          inPlace ? base.viewOf(const_cast<T *>(before.data)) : poisoned(HostTensor<T>(base.sizes));
      cpu::scatterAdd(device, {axis}, before, upload(indices), upload(updates), out, {});
      EXPECT_TRUE(matches(download(out), expected, 0));
    });
  }

  template <typename T>
  void checkCumsum(int64_t axis, const HostTensor<T> &input, double tolerance) {
    const Exact expected = referenceCumsum({axis}, input);
    onEachDevice([&](cpu::Device &device) {
      const auto out = poisoned(HostTensor<T>(input.sizes));
      cpu::cumsum(device, {axis}, upload(input), out, {});
      EXPECT_TRUE(matches(download(out), expected, tolerance));
    });
  }

  /// The position and value of the index that is rejected, or nothing.
  Shape rejected(const Indices &indices) {
    Shape found;
    onEachDevice([&](cpu::Device &device) {
      cpu::checkIndex(device, {.lower = 0, .upper = 10, .allowed = -100}, upload(indices), {});
      std::optional<runtime::IndexFault> fault;
      EXPECT_TRUE(device.finish(fault).ok());
      found = fault ? Shape{fault->element, fault->value} : Shape{};
    });
    return found;
  }
};

TEST_F(IndexingTest, ScatterAddsRepeatedRowsInOrder) {
  checkScatter(0, numbers<float>({60, 601}, {0, 0}), {150, 601}, {1, 0});
  checkScatter(0, numbers<float>({7, 33}), {20, 33}, {1, 0}, /*inPlace=*/true);
}

TEST_F(IndexingTest, ScatterAddsAlongAnyAxis) {
  for (int64_t axis : {0, 1, 2}) {
    checkScatter(axis, numbers<float>({4, 5, 6}, {1, 24, 4}), {4, 3, 6}, {}, /*inPlace=*/true);
    checkScatter(axis, numbers<double>({4, 5, 6}, {-1, 24, 4}), {3, 5, 2});
    checkScatter(axis, numbers<int64_t>({4, 1, 6}), {4, 1, 6}, {0, 0, 0});
  }
  checkScatter(0, numbers<float>({5}), {40});
  checkScatter(0, numbers<float>({1}), {40}, {0});
  checkScatter(1, numbers<float>({900, 10}), {900, 90});
}

TEST_F(IndexingTest, CumsumRunsAlongAnyAxis) {
  for (int64_t axis : {0, 1, 2}) {
    checkCumsum(axis, numbers<float>({40, 50, 35}), 1e-7);
    checkCumsum(axis, numbers<double>({4, 5, 6}, {1, 0, -4}), 0);
    checkCumsum(axis, numbers<int64_t>({4, 1, 6}), 0);
  }
}

TEST_F(IndexingTest, CumsumOfFloatsDoesNotDrift) {
  checkCumsum(0, Floats({100'000}, {0}).randomize(random), 1e-7);
}

TEST_F(IndexingTest, CheckIndexFindsTheFirstInRowMajorOrder) {
  Indices indices({3, 4}, {1, 3});
  indices[{0, 1}] = 9;
  indices[{0, 2}] = -100;
  EXPECT_EQ(rejected(indices), Shape{});
  indices[{2, 0}] = -1;
  EXPECT_EQ(rejected(indices), (Shape{8, -1}));
  indices[{1, 3}] = 10;
  EXPECT_EQ(rejected(indices), (Shape{7, 10}));
}

TEST_F(IndexingTest, CheckIndexTakesScalarsAndBroadcasts) {
  Indices scalar(Shape{});
  scalar.storage[0] = 11;
  EXPECT_EQ(rejected(scalar), (Shape{0, 11}));
  Indices rows({3, 4}, {1, 0});
  rows[{2, 0}] = 11;
  EXPECT_EQ(rejected(rows), (Shape{8, 11}));
}

} // namespace
} // namespace berth::test
