#include "test/unit/runtime/cpu/MathLoops.h"
#include "test/unit/runtime/cpu/RoutineTest.h"

#include <bit>
#include <cfloat>

namespace berth::test {
namespace {

constexpr float infinity = math::infinity<float>;
constexpr float nan = math::nan<float>;

/// Each with both signs.
std::vector<float> specialValues() {
  std::vector<float> values;
  for (float x : {0.0F, FLT_TRUE_MIN, FLT_MIN, 0.5F, 1.0F, 1.5F, 1.5707964F, 2.0F, 3.0F, 3.1415927F,
                  88.72283F, 88.72284F, 103.9F, 0x1p24F - 1, 0x1p24F, FLT_MAX, infinity, nan})
    values.insert(values.end(), {x, -x});
  return values;
}

/// Zeros, infinities and NaNs must be exact.
bool isWithinUlps(float found, double exact, double ulps) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact))
    return std::isnan(found);
  if (exact == 0 || std::isinf(rounded))
    return std::bit_cast<uint32_t>(found) == std::bit_cast<uint32_t>(rounded);
  const double ulp = std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
  return std::abs(found - exact) <= ulps * ulp;
}

class MathTest : public RoutineTest {
protected:
  template <typename Oracle>
  static void check(Function function, const std::vector<float> &x, const std::vector<float> &y,
                    Oracle oracle) {
    std::vector<float> out(x.size());
    applyInLoop(function, x.data(), y.data(), out.data(), x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double exact = oracle(x[i], y[i]);
      ASSERT_TRUE(isWithinUlps(out[i], exact, 3))
          << x[i] << ", " << y[i] << " gives " << out[i] << ", not " << exact;
      // A loop this short runs no vector code.
      float alone = 0;
      applyInLoop(function, &x[i], &y[i], &alone, 1);
      ASSERT_TRUE(alone == out[i] || std::isnan(exact)) << x[i] << ", " << y[i];
    }
  }

  static void check(Function function, double (*oracle)(double)) {
    std::vector<float> x = specialValues();
    for (uint64_t bits = 0; bits <= UINT32_MAX; bits += 20011)
      x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    check(function, x, x, [&](double value, double) { return oracle(value); });
  }
};

TEST_F(MathTest, Cos) { check(Function::Cos, std::cos); }
TEST_F(MathTest, Erf) { check(Function::Erf, std::erf); }
TEST_F(MathTest, Exp) { check(Function::Exp, std::exp); }
TEST_F(MathTest, Expm1) { check(Function::Expm1, std::expm1); }
TEST_F(MathTest, Log) { check(Function::Log, std::log); }
TEST_F(MathTest, Log1p) { check(Function::Log1p, std::log1p); }
TEST_F(MathTest, Sin) { check(Function::Sin, std::sin); }
TEST_F(MathTest, Tanh) { check(Function::Tanh, std::tanh); }

TEST_F(MathTest, Pow) {
  std::vector<float> x;
  std::vector<float> y;
  for (float base : specialValues()) {
    for (float exponent : specialValues()) {
      x.push_back(base);
      y.push_back(exponent);
    }
  }
  // Results over the whole range, from bases both near 1 and far from it.
  std::uniform_real_distribution<float> between(-1, 1);
  for (int i = 0; i < 100'000; ++i) {
    const float logBase = between(random) * (i % 2 == 0 ? 80 : 0.5F);
    x.push_back(std::exp(logBase));
    y.push_back(100 * between(random) / logBase);
  }
  check(Function::Pow, x, y, [](double base, double exponent) { return std::pow(base, exponent); });
}

TEST_F(MathTest, ExtremaPassOnANan) {
  for (auto extremum : {+[](float a, float b) { return math::maximumf(a, b); },
                        +[](float a, float b) { return math::minimumf(a, b); }}) {
    EXPECT_TRUE(std::isnan(extremum(nan, 1)));
    EXPECT_TRUE(std::isnan(extremum(1, nan)));
  }
  EXPECT_EQ(math::maximumf(-infinity, 2.0F), 2);
  EXPECT_EQ(math::minimumf(3.0, -2.0), -2);
}

TEST_F(MathTest, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(math::addi<int64_t>(INT64_MAX, 1), INT64_MIN);
  EXPECT_EQ(math::muli<int8_t>(100, 2), -56);
  EXPECT_EQ(math::absi<int32_t>(INT32_MIN), INT32_MIN);
  EXPECT_EQ(math::divsi<int64_t>(INT64_MIN, -1), INT64_MIN);
  EXPECT_EQ(math::remsi<int64_t>(INT64_MIN, -1), 0);
  EXPECT_EQ(math::divsi(-7, 2), -3);
  EXPECT_EQ(math::divsi(7, 0), 0);
  EXPECT_EQ(math::remsi(7, 0), 0);
  EXPECT_EQ(math::shrui(-1, 28), 15);
  EXPECT_EQ(math::shrui(-1, 32), 0);
  EXPECT_TRUE(math::addi(true, true));
}

TEST_F(MathTest, ConversionsToIntegersAreDefinedEverywhere) {
  EXPECT_EQ(math::fptosi<int32_t>(-2.9F), -2);
  EXPECT_EQ(math::fptosi<int32_t>(3e9), INT32_MIN);
  EXPECT_EQ(math::fptosi<int64_t>(nan), INT64_MIN);
  EXPECT_EQ(math::fptosi<int8_t>(300.0F), 44);
  EXPECT_TRUE(math::fptosi<bool>(0.25F));
}

TEST_F(MathTest, FoldCombinesHalves) {
  std::string partials[] = {"a", "b", "c", "d"};
  EXPECT_EQ(cpu::fold(partials, [](auto &x, auto &y) { return "(" + x + y + ")"; }), "((ac)(bd))");
  int only[] = {7};
  EXPECT_EQ(cpu::fold(only, std::plus()), 7);
}

} // namespace
} // namespace berth::test
