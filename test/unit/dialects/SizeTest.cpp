// Whatever is claimed of a size must hold for plain integers, at every value of its symbols.

#include "dialects/bounded/Size.h"

#include "runtime/abi/Sizes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>

#include <random>

namespace berth {
namespace {

struct Point {
  int64_t a, b, c;
};

Size a() { return Size::symbol("a", 1, 70); }
Size b() { return Size::symbol("b", 0, 2); }
Size c() { return Size::symbol("c", 2, 3); }

std::vector<Point> allPoints() {
  std::vector<Point> points;
  for (int64_t i = a().lowest(); i <= a().highest(); ++i)
    for (int64_t j = b().lowest(); j <= b().highest(); ++j)
      for (int64_t k = c().lowest(); k <= c().highest(); ++k)
        points.push_back({i, j, k});
  return points;
}

/// As generated code computes it, with C++'s division.
int64_t valueAt(Size size, Point point) {
  int64_t sum = 0;
  for (auto [product, atoms] : size.terms()) {
    for (const Atom *atom : atoms) {
      if (atom->kind == Atom::Kind::Quotient)
        product *= valueAt(atom->operand, point) / atom->number;
      else if (atom->size() == a())
        product *= point.a;
      else
        product *= atom->size() == b() ? point.b : point.c;
    }
    sum += product;
  }
  return sum;
}

/// A size, and what the same steps give on integers at each point.
struct Sample {
  Size size;
  std::vector<int64_t> values;
};

class RandomSizes : public ::testing::Test {
protected:
  static constexpr int rounds = 500;

  int64_t below(int64_t end) { return static_cast<int64_t>(random() % end); }

  template <typename Function>
  Sample tabulate(Size size, Function valueOf) const {
    Sample sample = {size, {}};
    for (size_t i = 0; i < points.size(); ++i)
      sample.values.push_back(valueOf(i));
    return sample;
  }

  Sample draw(int depth) {
    if (depth == 0) {
      Size leaf = std::array{a(), b(), c(), Size(below(9) - 2)}[below(4)];
      return tabulate(leaf, [&](size_t i) { return valueAt(leaf, points[i]); });
    }
    Sample x = draw(depth - 1);
    Sample y = draw(static_cast<int>(below(depth)));
    int64_t divisor = 1 + below(6);
    switch (below(5)) {
    case 0:
      return tabulate(x.size + y.size, [&](size_t i) { return x.values[i] + y.values[i]; });
    case 1:
      return tabulate(x.size - y.size, [&](size_t i) { return x.values[i] - y.values[i]; });
    case 2:
      return tabulate(x.size * y.size, [&](size_t i) { return x.values[i] * y.values[i]; });
    case 3:
      return tabulate(x.size.floorDiv(divisor),
                      [&](size_t i) { return llvm::divideFloorSigned(x.values[i], divisor); });
    default:
      return tabulate(x.size.ceilDiv(divisor),
                      [&](size_t i) { return llvm::divideCeilSigned(x.values[i], divisor); });
    }
  }

  std::vector<Point> points = allPoints();
  std::mt19937_64 random{1}; // NOLINT(bugprone-random-generator-seed): every run draws alike.
};

TEST_F(RandomSizes, HaveTheValuesOfIntegersAndKeepWithinTheirBounds) {
  for (int round = 0; round < rounds; ++round) {
    auto [size, values] = draw(1 + (round % 4));
    SCOPED_TRACE(size.text());
    for (size_t i = 0; i < points.size(); ++i)
      ASSERT_EQ(valueAt(size, points[i]), values[i]);
    auto [least, greatest] = std::ranges::minmax(values);
    ASSERT_LE(size.lowest(), least);
    ASSERT_GE(size.highest(), greatest);
    ASSERT_GE(size.magnitude(), static_cast<double>(std::max(greatest, -least)));
    for (size_t i = 0; i < points.size(); ++i)
      ASSERT_TRUE(points[i].b == 0 || size.lowestWhere({a() * b()}) <= values[i]);
  }
}

TEST_F(RandomSizes, AreOrderedAndDivideOnlyIfThatHoldsEverywhere) {
  for (int round = 0; round < rounds; ++round) {
    Sample x = draw(1 + (round % 3));
    Sample y = draw(round % 3);
    SCOPED_TRACE(x.size.text() + " and " + y.size.text());
    bool isAtMost = x.size.isSurelyAtMost(y.size);
    bool isBelow = x.size.isSurelyBelow(y.size);
    auto [quotient, remainder] = x.size.dividedBy(y.size);
    Size common = gcd(x.size, y.size);
    ASSERT_TRUE(quotient * y.size + remainder == x.size);
    ASSERT_TRUE((x.size * y.size).isMultipleOf(y.size));
    ASSERT_TRUE(x.size.isMultipleOf(common) && y.size.isMultipleOf(common)) << common.text();
    for (size_t i = 0; i < points.size(); ++i) {
      ASSERT_TRUE(!isAtMost || x.values[i] <= y.values[i]);
      ASSERT_TRUE(!isBelow || x.values[i] < y.values[i]);
      ASSERT_GE(valueAt(common, points[i]), 0);
    }
  }
}

TEST(Size, EqualSizesAreWrittenAlike) {
  EXPECT_EQ(((a() + 1) * (a() - 1)).text(), "a[70] * a[70] - 1");
  EXPECT_EQ((c() * b() + a()).text(), "b[0, 2] * c[2, 3] + a[70]");
  EXPECT_EQ((4 * a() + 3).floorDiv(2).name(), "a * 2 + 1");
  EXPECT_EQ(a().floorDiv(2).floorDiv(2).name(), "(a / 4)");
  EXPECT_TRUE(Size::symbol("fixed", 3, 3) == 3);
}

TEST(Size, KnowsThatAPartIsNoMoreThanTheWhole) {
  EXPECT_TRUE(a().ceilDiv(2).isSurelyAtMost(a()));
  EXPECT_TRUE((a().floorDiv(4) * 4).isSurelyAtMost(a()));
  EXPECT_TRUE(b().isSurelyAtMost(a() * b()));
  EXPECT_FALSE(a().isSurelyAtMost(a() * b()));
  EXPECT_EQ((a() * b() - a()).lowestWhere({b()}), 0);
}

TEST(Size, RoundsAsIntegersDoInsideAProduct) {
  Size many = Size::symbol("many", 1, 1000);
  Size rest = many - many.floorDiv(2) - 1;
  EXPECT_EQ((rest * 132).lowest(), 0);
  EXPECT_EQ((rest * c() + 1).lowest(), 1);
}

TEST(Size, HasExactBoundsOverAFewValues) {
  Size few = Size::symbol("few", 3, 4);
  Size one = (few - few.floorDiv(2)).ceilDiv(3);
  EXPECT_EQ((one * one - one).lowest(), 0);
  EXPECT_EQ((one * one - one).highest(), 0);
}

TEST(Size, APieceMayBeEmpty) {
  Size piece = Size::piece(a(), 4, 0);
  EXPECT_EQ(piece.lowest(), 0);
  EXPECT_EQ(piece.highest(), 4);
}

TEST(Size, APieceThatStretchesIsBoundedWithWhatLeavesItRoom) {
  Size width = Size::symbol("width", 0, 9);
  Size room = Size::headroom(*width.atom(), Size::headroom(*a().atom(), 6));
  Size piece = Size::piece(Size::symbol("batch", 1, 11), 2 * room, 0);
  auto formulas = [](Size p, Size x, Size y) {
    return std::array{p, p * x, p * y * 3, p * x * y, p * (x + 1), p * x.ceilDiv(8), p * (70 - x)};
  };
  auto sizes = formulas(piece, a(), width);
  std::array<int64_t, sizes.size()> most = {};
  for (int64_t x = 1; x <= 70; ++x)
    for (int64_t y = 0; y <= 9; ++y) {
      int64_t times = runtime::headroomOf(y, 9, runtime::headroomOf(x, 70, 6));
      for (auto [found, value] : llvm::zip(most, formulas(std::min<int64_t>(11, 2 * times), x, y)))
        found = std::max(found, value.highest());
    }
  for (auto [size, found] : llvm::zip(sizes, most))
    EXPECT_EQ(size.highest(), found) << size.text();
  EXPECT_EQ(piece.atBounds(), 2);
  EXPECT_EQ((piece * a()).highest(), 2 * 70);
}

TEST(Size, HighPowersOfManySymbolsAreBoundedTermByTerm) {
  auto power = [](int symbol, int exponent) {
    Size product = 1;
    for (int i = 0; i < exponent; ++i)
      product *= Size::symbol("n" + std::to_string(symbol), 1, 9);
    return product;
  };
  Size sum;
  int64_t termwise = 0;
  for (int first = 0; first < 8; ++first)
    for (int second = 0; second < 8; ++second)
      if (first != second) {
        Size term = power(first, 7) * power(second, 1) * (second % 2 == 0 ? 1 : -1);
        sum += term;
        termwise += term.lowest();
      }
  EXPECT_EQ(sum.lowest(), termwise);
}

TEST(Size, ManyHeadroomsAreBoundedWithoutTryingAllTheirValues) {
  Size sum;
  for (int i = 0; i < 40; ++i)
    sum += Size::headroom(*Size::symbol("n" + std::to_string(i), 1, 64).atom(), 16);
  EXPECT_EQ(sum.lowest(), 40);
  EXPECT_EQ(sum.highest(), 40 * 16);
}

} // namespace
} // namespace berth
