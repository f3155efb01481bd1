// Tests the packer against offsets derived by hand and against exhaustive search.

#include "passes/solvers/Packer.h"
#include "passes/solvers/packing/Greedy.h"
#include "passes/solvers/packing/Search.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>
#include <ranges>

using namespace berth::solvers;

namespace berth {
namespace {

using Buffers = std::vector<Interval>;
using testing::ElementsAre;

bool collide(const Interval &a, int64_t offsetA, const Interval &b, int64_t offsetB) {
  return std::max(a.lower, b.lower) < std::min(a.upper, b.upper) &&
         std::max(offsetA, offsetB) < std::min(offsetA + a.size, offsetB + b.size);
}

void expectValid(const Buffers &buffers, const Packing &packing) {
  ASSERT_EQ(packing.offsets.size(), buffers.size());
  int64_t top = 0;
  for (size_t i = 0; i < buffers.size(); ++i) {
    ASSERT_GE(packing.offsets[i], 0);
    top = std::max(top, packing.offsets[i] + buffers[i].size);
    for (size_t j = 0; j < i; ++j)
      if (collide(buffers[i], packing.offsets[i], buffers[j], packing.offsets[j]))
        FAIL() << "buffers " << j << " and " << i << " overlap";
  }
  EXPECT_EQ(packing.height, top);
}

/// Whether the buffers without an offset fit beside the others, by trying each at every offset.
bool fitsByBruteForce(const Buffers &buffers, int64_t capacity, std::vector<int64_t> &offsets) {
  size_t next = offsets.size();
  if (next == buffers.size())
    return true;
  for (int64_t offset = 0; offset + buffers[next].size <= capacity; ++offset) {
    auto isInTheWay = [&](size_t i) {
      return collide(buffers[next], offset, buffers[i], offsets[i]);
    };
    if (std::ranges::any_of(std::views::iota(size_t{0}, next), isInTheWay))
      continue;
    offsets.push_back(offset);
    if (fitsByBruteForce(buffers, capacity, offsets))
      return true;
    offsets.pop_back();
  }
  return false;
}

int64_t optimalHeight(Buffers buffers) {
  std::ranges::sort(buffers, {}, &Interval::lower);
  std::vector<int64_t> offsets;
  int64_t height = peakLiveBytes(buffers);
  while (!fitsByBruteForce(buffers, height, offsets))
    ++height;
  return height;
}

/// Buffers of which exactly `load` bytes are live at each time, so that no byte is to spare.
Buffers fullBuffers(unsigned seed, int64_t horizon, int64_t load, unsigned largest) {
  std::mt19937 random(seed);
  Buffers buffers;
  for (int64_t time = 0; time < horizon; ++time) {
    int64_t free = load;
    for (const Interval &buffer : buffers)
      free -= buffer.upper > time ? buffer.size : 0;
    while (free > 0) {
      int64_t size = std::min<int64_t>(free, 1 + random() % largest);
      buffers.push_back({time, time + 1 + static_cast<int64_t>(random() % 3), size});
      free -= size;
    }
  }
  return buffers;
}

/// Cuts a rectangle of time and bytes into `count` buffers, which therefore fit in its height.
void cutRectangle(std::mt19937 &random, Interval whole, int count, Buffers &buffers) {
  bool alongTime = random() % 2 == 0;
  int64_t extent = alongTime ? whole.upper - whole.lower : whole.size;
  if (count == 1 || extent == 1)
    return buffers.push_back(whole);
  int64_t cut = 1 + static_cast<int64_t>(random() % (extent - 1));
  Interval first = whole, second = whole;
  if (alongTime) {
    first.upper = second.lower = whole.lower + cut;
  } else {
    first.size = cut;
    second.size -= cut;
  }
  cutRectangle(random, first, count / 2, buffers);
  cutRectangle(random, second, count - count / 2, buffers);
}

Buffers randomBuffers(unsigned seed, size_t count, unsigned horizon) {
  std::mt19937 random(seed);
  auto below = [&](unsigned bound) { return static_cast<int64_t>(random() % bound); };
  Buffers buffers(count);
  for (Interval &buffer : buffers) {
    int64_t lower = below(horizon);
    buffer = {lower, lower + 1 + below(horizon / 2), 64 * (1 + below(9))};
  }
  return buffers;
}

TEST(Packer, NothingTakesNoRoom) {
  EXPECT_EQ(pack({}).height, 0);
  EXPECT_EQ(peakLiveBytes({}), 0);
}

TEST(Packer, LifetimesThatOnlyTouchShareBytes) {
  EXPECT_THAT(pack(Buffers{{0, 2, 8}, {2, 4, 4}}).offsets, ElementsAre(0, 0));
  EXPECT_THAT(pack(Buffers{{0, 3, 8}, {2, 4, 4}}).offsets, ElementsAre(0, 8));
}

TEST(Packer, EmptyAndDeadBuffersDisplaceNothing) {
  Buffers buffers{{0, 4, 8}, {1, 3, 0}, {2, 2, 16}};
  EXPECT_THAT(pack(buffers).offsets, ElementsAre(0, 0, 0));
  EXPECT_EQ(pack(buffers).height, 16);
  EXPECT_EQ(peakLiveBytes(buffers), 8);
}

TEST(Packer, OffsetsPassFourGibibytes) {
  constexpr int64_t large = int64_t{5} << 30;
  EXPECT_THAT(pack(Buffers(3, {-1, large, large})).offsets, ElementsAre(0, large, 2 * large));
}

TEST(Packer, PeakIsTheLargestSumAtOneTime) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    Buffers buffers = randomBuffers(seed, 20, 16);
    std::vector<int64_t> live(32);
    for (const Interval &buffer : buffers)
      for (int64_t time = buffer.lower; time < buffer.upper; ++time)
        live[time] += buffer.size;
    EXPECT_EQ(peakLiveBytes(buffers), std::ranges::max(live)) << "seed " << seed;
  }
}

TEST(Packer, RandomPackingsAreValidAlignedAndRepeatable) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    Buffers buffers = randomBuffers(seed, seed, 2 + seed % 70);
    Packing packing = pack(buffers, {.work = 500'000});
    expectValid(buffers, packing);
    EXPECT_TRUE(std::ranges::all_of(packing.offsets, [](int64_t at) { return at % 64 == 0; }));
    EXPECT_EQ(pack(buffers, {.work = 500'000}).offsets, packing.offsets);
  }
}

TEST(Packer, SmallProblemsAreSolvedAndProved) {
  int aboveTheirPeak = 0;
  for (unsigned seed = 0; seed < 3000; ++seed) {
    SCOPED_TRACE(seed);
    Buffers buffers = fullBuffers(seed, 14, 5 + seed % 3, 4);
    // Without one of its buffers, a problem has bytes that it may waste.
    if (seed % 2 == 1)
      buffers.erase(buffers.begin() + seed % std::ssize(buffers));
    int64_t optimum = optimalHeight(buffers);
    aboveTheirPeak += optimum > peakLiveBytes(buffers) ? 1 : 0;
    Packing packing = pack(buffers, {.tolerance = 0});
    expectValid(buffers, packing);
    ASSERT_EQ(packing.height, optimum);
    ASSERT_EQ(packing.lowerBound, optimum);
    // The search must not owe this to the greedy orders.
    ASSERT_TRUE(packing::search(packing::Problem(buffers), optimum, INT64_MAX).placement);
  }
  EXPECT_GE(aboveTheirPeak, 10);
}

TEST(Packer, CutRectanglesArePutTogetherAgain) {
  int beyondGreedy = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    Buffers buffers;
    cutRectangle(random, {0, 1000, 1024}, 100, buffers);
    beyondGreedy += pack(buffers, {.work = 0}).height > 1024 ? 1 : 0;
    Packing packing = pack(buffers, {.capacity = 1024});
    expectValid(buffers, packing);
    EXPECT_EQ(packing.height, 1024);
  }
  EXPECT_GE(beyondGreedy, 10);
}

TEST(Packer, AnImpossibleCapacityStillGivesAPacking) {
  Buffers buffers = randomBuffers(1, 30, 16);
  Packing packing = pack(buffers, {.capacity = 64});
  expectValid(buffers, packing);
  EXPECT_GE(packing.lowerBound, peakLiveBytes(buffers));
}

TEST(Packer, RunningOutOfWorkProvesNothing) {
  std::mt19937 random(0);
  Buffers buffers;
  cutRectangle(random, {0, 1000, 1024}, 200, buffers);
  Packing packing = pack(buffers, {.work = 1000});
  expectValid(buffers, packing);
  EXPECT_GT(packing.height, 1024);
  EXPECT_EQ(packing.lowerBound, 1024);
}

TEST(Packer, GreedyPlacementWithoutWorkSkipsGapsButStaysValid) {
  packing::Problem problem(randomBuffers(1, 300, 100));
  Buffers sorted;
  for (auto [life, size] : problem.buffers)
    sorted.push_back({life.first, life.last, size});
  packing::Placement hurried = packing::placeGreedily(problem, 0, 10'000);
  expectValid(sorted, {hurried.offsets, hurried.height});
  EXPECT_GT(hurried.height, packing::placeGreedily(problem, 0, INT64_MAX).height);
}

TEST(Packer, LargeBuffersArePackedEvenIfSmallOnesExhaustTheSearch) {
  constexpr int64_t length = 1000, height = 1 << 20;
  std::mt19937 random(0);
  Buffers buffers = {
      {0, 250, 3 * height}, {0, 500, 2 * height}, {250, 750, 2 * height}, {500, 750, 3 * height}};
  for (int64_t time = 0; time < length; ++time)
    buffers.push_back({time, time + 1 + static_cast<int64_t>(random() % 20), 64});
  int64_t peak = peakLiveBytes(buffers);
  EXPECT_GT(pack(buffers, {.work = 0}).height, peak + height);
  // Too little to place each buffer once.
  Packing packing = pack(buffers, {.work = 5000});
  expectValid(buffers, packing);
  EXPECT_LE(packing.height, peak + peak / 500);
}

TEST(Packer, AnUnrolledLoopPacksAsTightlyAsOneTurn) {
  // No greedy order packs a turn. Each hands a buffer to the next, so they cannot be solved apart.
  constexpr int64_t turns = 500, length = 1000;
  std::mt19937 random(0);
  Buffers turn, buffers = {{0, turns * length, 4096}};
  cutRectangle(random, {0, length, 1024}, 40, turn);
  for (int64_t start = 0; start < turns * length; start += length) {
    for (auto [lower, upper, size] : turn)
      buffers.push_back({start + lower, start + upper, size});
    buffers.push_back({start, start + length + 1, 16});
  }
  int64_t peak = peakLiveBytes(buffers);
  EXPECT_GT(pack(buffers, {.work = 0}).height, peak + peak / 100);
  EXPECT_LE(pack(buffers).height, peak + peak / 500);
}

TEST(Packer, ManyHardPlacesAreSolvedOneAfterAnother) {
  // A search that started afresh at each stall would have to be lucky in all of them at once.
  constexpr int64_t places = 100, length = 1000;
  std::mt19937 random(0);
  Buffers buffers;
  for (int64_t start = 0; start < places * length; start += length)
    cutRectangle(random, {start, start + length, 1024}, 100, buffers);
  EXPECT_EQ(pack(buffers, {.capacity = 1024}).height, 1024);
}

TEST(Packer, ADeepTrainingStepPacksToItsPeak) {
  // Each layer saves an activation until its backward, and has a temporary on both ways.
  constexpr int64_t layers = 10000;
  Buffers buffers;
  for (int64_t layer = 0; layer < layers; ++layer) {
    int64_t backward = 2 * layers - layer;
    buffers.push_back({layer, backward, 64 * (1 + layer % 5)});
    buffers.push_back({layer, layer + 1, 64 * (1 + layer % 7)});
    buffers.push_back({backward - 1, backward, 64 * (1 + layer % 3)});
  }
  Packing packing = pack(buffers, {.tolerance = 0});
  EXPECT_EQ(packing.height, peakLiveBytes(buffers));
}

} // namespace
} // namespace berth
