// Tests the schedulers against a plain replay, exhaustive search, and binomial checkpointing.

#include "passes/solvers/Reorder.h"
#include "passes/solvers/ScheduleSearch.h"

#include <gmock/gmock.h>

#include <queue>
#include <random>
#include <set>

using namespace berth::solvers;

namespace berth {
namespace {

using Freedom = Dataflow::Freedom;
using Order = std::vector<int>;
using testing::ElementsAre;

constexpr int64_t unlimited = std::numeric_limits<int64_t>::max();
constexpr std::array<int64_t, 1> anyFlops = {unlimited};

/// Adds a node with one output, which it returns.
int add(Dataflow &flow, std::vector<int> inputs, int64_t bytes, int64_t cost = 1,
        Freedom freedom = Freedom::Redoable) {
  int output = static_cast<int>(flow.bytes.size());
  flow.bytes.push_back(bytes);
  flow.nodes.push_back(
      {.inputs = std::move(inputs), .outputs = {output}, .cost = cost, .freedom = freedom});
  return output;
}

/// Walks backward, with the set of values that are still to be read.
int64_t peakOf(const Dataflow &flow, const Order &order) {
  std::set<int> live;
  int64_t peak = 0;
  for (size_t step = order.size(); step-- > 0;) {
    const Dataflow::Node &node = flow.nodes[order[step]];
    std::set<int> during = live;
    during.insert(node.inputs.begin(), node.inputs.end());
    during.insert(node.outputs.begin(), node.outputs.end());
    for (auto [output, input] : node.overwrites)
      if (!live.contains(input))
        during.erase(output);
    int64_t bytes = node.workspace;
    for (int value : during)
      bytes += flow.bytes[value];
    peak = std::max(peak, bytes);
    for (int value : node.outputs)
      live.erase(value);
    live.insert(node.inputs.begin(), node.inputs.end());
  }
  return peak;
}

void expectRunnable(const Dataflow &flow, const Order &order) {
  std::vector<bool> there(flow.bytes.size(), true);
  for (const Dataflow::Node &node : flow.nodes)
    for (int value : node.outputs)
      there[value] = false;
  std::vector<int> runs(flow.nodes.size());
  for (int index : order) {
    const Dataflow::Node &node = flow.nodes[index];
    for (int value : node.inputs)
      EXPECT_TRUE(there[value]) << "node " << index << " reads " << value;
    for (int value : node.outputs)
      there[value] = true;
    for (int value : node.destroys)
      there[value] = false;
    for (int earlier = 0; earlier < index; ++earlier)
      EXPECT_TRUE(flow.nodes[earlier].freedom != Freedom::Fixed || runs[earlier] == 1);
    ++runs[index];
  }
  for (size_t index = 0; index < runs.size(); ++index) {
    const Dataflow::Node &node = flow.nodes[index];
    EXPECT_TRUE(node.isSpare || runs[index] == 1 ||
                (runs[index] > 1 && node.freedom == Freedom::Redoable));
  }
}

int64_t leastExtraCost(const std::vector<Schedule> &schedules, int64_t budget) {
  int64_t least = unlimited;
  for (const Schedule &schedule : schedules)
    least = schedule.peak <= budget ? std::min(least, schedule.extraCost) : least;
  return least;
}

/// A random forward graph and its mirror image. Value i is the output of node i.
Dataflow randomStep(unsigned seed, int layers) {
  std::mt19937 random(seed);
  auto upTo = [&](int maximum) { return 1 + static_cast<int>(random() % maximum); };
  Dataflow flow;
  for (int layer = 0; layer < layers; ++layer) {
    std::vector<int> inputs;
    if (layer > 0)
      inputs.push_back(layer - 1);
    if (layer > 1 && upTo(3) == 1)
      inputs.push_back(std::max(0, layer - 1 - upTo(3)));
    int64_t bytes = upTo(8);
    add(flow, inputs, bytes, upTo(9));
  }
  for (int layer = layers - 1; layer-- > 0;) {
    int64_t bytes = upTo(4);
    add(flow, {static_cast<int>(flow.nodes.size()) - 1, layer}, bytes, upTo(9));
  }
  flow.nodes.back().freedom = Freedom::Fixed;
  return flow;
}

/// Dijkstra's algorithm over the sets of values that are held. Returns the least extra cost.
int64_t searchExhaustively(const Dataflow &flow, int64_t budget) {
  size_t count = flow.nodes.size();
  int64_t once = 0;
  for (const Dataflow::Node &node : flow.nodes)
    once += node.cost;
  std::vector<int64_t> best(size_t{1} << count, unlimited);
  using State = std::pair<int64_t, unsigned>;
  std::priority_queue<State, std::vector<State>, std::greater<>> queue;
  auto reach = [&](int64_t cost, unsigned held) {
    if (cost < best[held])
      queue.emplace(best[held] = cost, held);
  };
  reach(0, 0);
  while (!queue.empty()) {
    auto [cost, held] = queue.top();
    queue.pop();
    auto holds = [held = held](size_t value) { return (held >> value & 1) != 0; };
    if (holds(count - 1))
      return cost - once;
    int64_t bytes = 0;
    for (size_t value = 0; value < count; ++value)
      bytes += holds(value) ? flow.bytes[value] : 0;
    for (size_t node = 0; node < count; ++node) {
      if (holds(node))
        reach(cost, held & ~(1U << node));
      else if (bytes + flow.bytes[node] <= budget &&
               std::ranges::all_of(flow.nodes[node].inputs, holds))
        reach(cost + flow.nodes[node].cost, held | 1U << node);
    }
  }
  return unlimited;
}

TEST(ScheduleSearch, MatchesExhaustiveSearchOnMostSmallGraphs) {
  int budgets = 0;
  int matched = 0;
  for (unsigned seed = 0; seed < 30; ++seed) {
    Dataflow flow = randomStep(seed, 6);
    std::vector<Schedule> schedules = searchSchedules(flow, anyFlops);
    for (int64_t budget = schedules.front().peak - 1;; --budget) {
      int64_t optimum = searchExhaustively(flow, budget);
      ASSERT_GE(leastExtraCost(schedules, budget), optimum) << "seed " << seed;
      if (optimum == unlimited)
        break;
      ++budgets;
      matched += leastExtraCost(schedules, budget) == optimum ? 1 : 0;
    }
  }
  EXPECT_GT(budgets, 200);
  EXPECT_GE(matched, budgets * 95 / 100);
}

/// Each state is one byte and may replace the one before. The first is given, and backward is free.
Dataflow chain(int length) {
  Dataflow flow;
  add(flow, {}, 0, 0, Freedom::Fixed);
  for (int state = 1; state < length; ++state) {
    add(flow, {state - 1}, 1);
    if (state > 1)
      flow.nodes.back().overwrites = {{state, state - 1}};
  }
  for (int state = length; state-- > 0;)
    add(flow, {state}, 0, 1, Freedom::Fixed);
  return flow;
}

/// The fewest forward steps that reverse a chain with so many states held: Griewank and Walther.
int64_t binomialSteps(int64_t length, int64_t states) {
  int64_t repeats = 0;
  int64_t reach = 1;
  while (reach < length) {
    ++repeats;
    reach = reach * (states + repeats) / repeats;
  }
  return repeats * length - reach * repeats / (states + 1);
}

TEST(ScheduleSearch, ComesCloseToBinomialCheckpointing) {
  for (auto [length, fewestStates] : {std::pair(10, 1), {30, 2}, {100, 3}, {400, 4}}) {
    std::vector<Schedule> schedules = searchSchedules(chain(length), anyFlops);
    ASSERT_LE(schedules.back().peak, fewestStates);
    for (int64_t states = fewestStates; states < length; ++states) {
      int64_t steps = length - 1 + leastExtraCost(schedules, states);
      int64_t optimum = binomialSteps(length, states);
      EXPECT_GE(steps, optimum);
      EXPECT_LE(steps, optimum * 115 / 100) << states << " states of " << length;
    }
  }
}

/// A step with workspaces, FLOPs, work in place, checks, and updates of weights that it reads.
Dataflow randomTraining(unsigned seed, std::vector<int> &updates) {
  constexpr int layers = 20;
  std::mt19937 random(seed);
  Dataflow flow = randomStep(seed, layers);
  int count = static_cast<int>(flow.nodes.size());
  for (int index = 1; index < count; ++index) {
    Dataflow::Node &node = flow.nodes[index];
    node.workspace = random() % 4 == 0 ? 5 : 0;
    node.flops = random() % 2 == 0 ? node.cost : 0;
    node.freedom = random() % 12 == 0 ? Freedom::Fixed : node.freedom;
    if (flow.bytes[index] == flow.bytes[index - 1])
      node.overwrites = {{index, index - 1}};
  }
  flow.nodes.back().freedom = Freedom::Movable;
  for (int layer = 0; layer < layers - 1; layer += 2) {
    int weight = static_cast<int>(flow.bytes.size());
    flow.bytes.push_back(0);
    flow.nodes[layer].inputs.push_back(weight);
    updates.push_back(static_cast<int>(flow.nodes.size()));
    add(flow, {weight, count - 1 - layer}, 0, 1, Freedom::Movable);
    flow.nodes.back().destroys = {weight};
  }
  flow.nodes.push_back({.freedom = Freedom::Fixed});
  return flow;
}

TEST(ScheduleSearch, EveryScheduleRunsAndIsAsDescribed) {
  constexpr std::array<int64_t, 3> limits = {0, 20, 200};
  for (unsigned seed = 0; seed < 20; ++seed) {
    SCOPED_TRACE(seed);
    std::vector<int> updates;
    Dataflow given = randomTraining(seed, updates);
    Order hoisted = reorder(given, updates, 0);
    expectRunnable(given, hoisted);
    Order original = hoisted;
    std::ranges::sort(original);
    EXPECT_LE(peakOf(given, hoisted), peakOf(given, original));

    Dataflow flow = {{}, given.bytes};
    for (int node : hoisted)
      flow.nodes.push_back(given.nodes[node]);
    std::vector<Schedule> schedules = searchSchedules(flow, limits);
    EXPECT_TRUE(std::ranges::is_sorted(schedules.front().order));
    EXPECT_TRUE(std::ranges::is_sorted(schedules, std::greater(), &Schedule::peak));
    EXPECT_LT(schedules.back().peak, schedules.front().peak);
    for (const Schedule &schedule : schedules) {
      expectRunnable(flow, schedule.order);
      EXPECT_EQ(schedule.peak, peakOf(flow, schedule.order));
      int64_t cost = 0;
      int64_t flops = 0;
      std::set<int> seen;
      for (int node : schedule.order)
        if (!seen.insert(node).second) {
          cost += flow.nodes[node].cost;
          flops += flow.nodes[node].flops;
        }
      EXPECT_EQ(schedule.extraCost, cost);
      EXPECT_EQ(schedule.extraFlops, flops);
      EXPECT_LE(flops, limits.back());
    }
  }
}

TEST(ScheduleSearch, KeepsASlowerScheduleThatRedoesNoFlops) {
  Dataflow flow;
  int product = add(flow, {}, 10, 1);
  flow.nodes.back().flops = 1;
  int cheap = add(flow, {}, 8, 5);
  add(flow, {product, cheap}, 0, 1, Freedom::Fixed);
  add(flow, {}, 20, 1, Freedom::Fixed);
  add(flow, {product, cheap}, 0, 1, Freedom::Fixed);
  std::vector<std::array<int64_t, 3>> points;
  for (const Schedule &schedule : searchSchedules(flow, std::array<int64_t, 2>{0, 1}))
    points.push_back({schedule.peak, schedule.extraCost, schedule.extraFlops});
  EXPECT_THAT(points, ElementsAre(ElementsAre(38, 0, 0), ElementsAre(30, 5, 0),
                                  ElementsAre(28, 1, 1), ElementsAre(20, 6, 1)));
}

TEST(ScheduleSearch, IsDeterministic) {
  auto orders = [] {
    std::vector<Order> all;
    for (const Schedule &schedule : searchSchedules(randomStep(1, 40), anyFlops))
      all.push_back(schedule.order);
    return all;
  };
  EXPECT_EQ(orders(), orders());
}

TEST(ScheduleSearch, TakesAnEmptyDataflow) {
  EXPECT_EQ(searchSchedules({}, anyFlops).size(), 1);
  EXPECT_TRUE(reorder({}, {}, 0).empty());
}

} // namespace
} // namespace berth
