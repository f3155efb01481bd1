#include "test/unit/runtime/cpu/RoutineTest.h"
#include "test/unit/support/Halves.h"
#include "test/unit/support/Windows.h"

namespace berth::test {
namespace {

constexpr size_t leastWorkspace = 64 << 10;
constexpr size_t maxWorkspace = 640 << 10;
constexpr double tolerance = 3e-6;

enum class Addend : uint8_t { None, InPlace, PerChannel, Transposed };

class ConvolutionTest : public RoutineTest {
protected:
  void check(const Geometry &shape, std::initializer_list<Addend> addends) {
    SCOPED_TRACE(shape.describe());
    checkIn<float>("f32", shape, addends);
    checkIn<Bf16>("bf16", shape, addends);
    checkIn<F16>("f16", shape, {Addend::None});
  }

private:
  /// Products of halves are exact in f32, so all types have one tolerance.
  template <typename T>
  void checkIn(const char *type, const Geometry &shape, std::initializer_list<Addend> addends) {
    SCOPED_TRACE(type);
    const auto input = converted<T>(floats(shape.image));
    const auto weight = converted<T>(floats(shape.weight()));
    const auto dOut = converted<T>(floats(shape.features()));
    const Convolved exact(shape, converted<float>(input), converted<float>(weight),
                          converted<float>(dOut));
    for (Addend addend : addends) {
      SCOPED_TRACE("addend " + std::to_string(static_cast<int>(addend)));
      check(cpu::convolution<T, float>, shape, input, weight, addend, exact.out);
      check(cpu::convolutionInputGradient<T, float>, shape, dOut, weight, addend, exact.dInput);
      check(cpu::convolutionWeightGradient<T, float>, shape, input, dOut, addend, exact.dWeight);
    }
  }

  template <typename T>
  void check(auto routine, const Geometry &shape, const HostTensor<T> &lhs,
             const HostTensor<T> &rhs, Addend kind, const Exact &product) {
    const Shape &sizes = product.sizes;
    const Floats addend = kind == Addend::None      ? Floats()
                          : kind == Addend::InPlace ? floats(sizes)
                          : kind == Addend::PerChannel
                              ? floats(sizes, {0, 0, 0, 1})
                              : floats(sizes, denseStrides(sizes, {0, 3, 1, 2}));
    for (size_t bytesPerThread : {leastWorkspace, maxWorkspace}) {
      SameBits results;
      onEachDevice([&](cpu::Device &device) {
        const auto added = upload(addend);
        const auto out = kind == Addend::InPlace ? addend.viewOf(const_cast<float *>(added.data))
                                                 : poisoned(Floats(sizes));
        routine(device, shape.window(), upload(lhs), upload(rhs), added, out,
                allocate(device.threads() * bytesPerThread));
        if (device.threads() == 1)
          EXPECT_TRUE(matches(download(out), plus(product, addend), tolerance));
        results.expect(download(out));
      });
    }
  }
};

TEST_F(ConvolutionTest, TakesEveryGeometryAndAddend) {
  for (const Geometry &shape : convolutionCases())
    check(shape, {Addend::None, Addend::InPlace, Addend::PerChannel, Addend::Transposed});
}

TEST_F(ConvolutionTest, CutsDeepFiltersIntoChunks) {
  const auto addends = {Addend::None, Addend::InPlace};
  check({.image = {1, 7, 8, 450}, .filters = 70}, addends);
  check({.image = {1, 3, 3, 1190}, .filters = 66}, addends);
  check({.image = {1, 4, 5, 150}, .filters = 134, .size = {3, 3}, .before = {1, 1}}, addends);
  check(
      {.image = {2, 7, 8, 50}, .filters = 330, .size = {3, 3}, .stride = {2, 2}, .before = {1, 1}},
      addends);
  check({.image = {1, 9, 9, 20}, .filters = 20, .size = {7, 7}, .before = {3, 3}}, addends);
  check({.image = {1, 2, 210, 3}, .filters = 5, .size = {2, 200}, .before = {0, 9}}, addends);
}

TEST_F(ConvolutionTest, SharesLongSumsAmongThreads) {
  const auto addends = {Addend::None, Addend::InPlace};
  check({.image = {3, 40, 37, 3}, .filters = 20, .size = {3, 3}, .before = {1, 1}}, addends);
  check({.image = {3, 39, 37, 12}, .filters = 20, .groups = 2}, addends);
  check({.image = {2, 40, 37, 130}, .filters = 130, .size = {1, 3}, .groups = 130}, addends);
}

TEST_F(ConvolutionTest, TakesDepthwiseWindowsThatOutgrowTheWorkspace) {
  for (int64_t width : {600, 1100})
    check({.image = {1, 1, width + 3, 35}, .filters = 35, .size = {1, width}, .groups = 35},
          {Addend::None});
}

using PoolingTest = RoutineTest;

TEST_F(PoolingTest, TakesEveryGeometryAndGivesTiesToTheFirst) {
  for (const Geometry &shape : poolingCases()) {
    SCOPED_TRACE(shape.describe());
    Floats input = floats(shape.image);
    if (shape.size[0] < 10)
      input.storage = input.storage.apply([](float x) { return std::round(2 * x); });
    const Floats dOut = floats(shape.features());
    const Pooled exact(shape, input, dOut);
    const runtime::Window window = shape.window();
    onEachDevice([&](cpu::Device &device) {
      const auto out = poisoned(dOut);
      const auto dInput = poisoned(input);
      const auto winners = poisoned(HostTensor<int8_t>(shape.winners()));
      cpu::maxPool(device, window, upload(input), out, winners, {});
      cpu::maxPoolBackward(device, window, upload(dOut), upload(download(winners)), dInput, {});
      EXPECT_TRUE(matches(download(out), exact.largest, 0));
      EXPECT_TRUE(matches(download(dInput), exact.dLargest, tolerance));

      cpu::averagePool(device, window, upload(input), out, {});
      cpu::averagePoolBackward(device, window, upload(dOut), dInput, {});
      EXPECT_TRUE(matches(download(out), exact.mean, tolerance));
      EXPECT_TRUE(matches(download(dInput), exact.dMean, tolerance));
    });
  }
}

TEST_F(PoolingTest, KeepsANaN) {
  const Geometry shape = {.image = {1, 1, 3, 1}, .filters = 1, .size = {1, 3}};
  Floats input = floats(shape.image);
  input.storage[1] = std::nanf("");
  onEachDevice([&](cpu::Device &device) {
    const auto out = poisoned(Floats(shape.features()));
    *out.data = 0;
    cpu::maxPool(device, shape.window(), upload(input), out,
                 poisoned(HostTensor<int8_t>(shape.winners())), {});
    EXPECT_TRUE(std::isnan(*out.data));
  });
}

} // namespace
} // namespace berth::test
