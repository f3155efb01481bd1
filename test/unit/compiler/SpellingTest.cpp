#include "compiler/Sizes.h"
#include "compiler/emit/Literals.h"

#include <gtest/gtest.h>

using namespace berth::emit;

namespace berth {
namespace {

TEST(Sizes, AreReadExactly) {
  EXPECT_EQ(parseSize("1073741824"), 1 << 30);
  EXPECT_EQ(parseSize("512MiB"), 512 << 20);
  EXPECT_EQ(parseSize("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parseSize("0.3kib"), 307);
  EXPECT_EQ(parseSize("9223372036854775807"), INT64_MAX);
}

TEST(Sizes, RefuseWhatIsUnclearOrTooLarge) {
  for (const char *text : {"", "MiB", "-1", "1.5", "2G", "1e9", "1.2.3GB", "9000000TiB"})
    EXPECT_EQ(parseSize(text), std::nullopt) << text;
}

TEST(Sizes, APrintedSizeIsEnoughAsABudget) {
  EXPECT_EQ(formatSize(1023), "1023 B");
  EXPECT_EQ(formatSize(1 << 20), "1.0 MiB");
  EXPECT_EQ(formatSize((1 << 20) + 1), "1.1 MiB");
  for (int64_t bytes = 1; bytes < INT64_MAX / 4; bytes = bytes * 3 / 2 + 1)
    EXPECT_GE(parseSize(formatSize(bytes)), bytes);
}

TEST(Literals, KeepANameAsText) {
  EXPECT_EQ(stringLiteral("h.0"), R"("h.0")");
  EXPECT_EQ(stringLiteral("\"\n1\\\xff"), R"("\042\0121\134\377")");
}

TEST(Literals, SpellEveryNumber) {
  EXPECT_EQ(doubleLiteral(1), "1.0");
  EXPECT_EQ(doubleLiteral(0.1 + 0.2), "0.30000000000000004");
  EXPECT_EQ(doubleLiteral(-1 / 0.0), "-std::numeric_limits<double>::infinity()");
  EXPECT_EQ(integerList({INT64_MIN, 4}), "{INT64_MIN, 4}");
}

} // namespace
} // namespace berth
