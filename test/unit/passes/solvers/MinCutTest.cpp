// Tests the minimum vertex cut against small graphs solved by hand and against every subset.

#include "passes/solvers/MinCut.h"

#include <gmock/gmock.h>

#include <random>

using namespace berth::solvers;

namespace berth {
namespace {

using Graph = std::vector<CutNode>;
using testing::ElementsAre;
using testing::IsEmpty;

/// A set of nodes, one bit for each.
using Set = unsigned;

bool holds(Set set, unsigned node) { return (set >> node & 1) != 0; }

Graph chain(const std::vector<int64_t> &costs) {
  Graph graph;
  for (unsigned node = 0; node < costs.size(); ++node) {
    graph.push_back({costs[node], node == 0, node + 1 == costs.size(), {}});
    if (node > 0)
      graph.back().inputs = {node - 1};
  }
  return graph;
}

/// The nodes with a path to a sink that avoids `cut`. Inputs must precede their users.
Set sinkSide(const Graph &graph, Set cut) {
  Set side = 0;
  for (unsigned node = graph.size(); node-- > 0;) {
    if (!graph[node].sink && !holds(side, node))
      continue;
    side |= 1U << node;
    if (!holds(cut, node))
      for (unsigned input : graph[node].inputs)
        side |= 1U << input;
  }
  return side & ~cut;
}

bool separates(const Graph &graph, Set cut) {
  Set side = sinkSide(graph, cut);
  for (unsigned node = 0; node < graph.size(); ++node)
    if (graph[node].source && holds(side, node))
      return false;
  return true;
}

int64_t costOf(const Graph &graph, Set cut) {
  int64_t cost = 0;
  for (unsigned node = 0; node < graph.size(); ++node)
    cost += holds(cut, node) ? graph[node].cost : 0;
  return cost;
}

Graph randomGraph(unsigned seed, int64_t leastCost) {
  std::mt19937 random(seed);
  auto below = [&](unsigned bound) { return static_cast<int64_t>(random() % bound); };
  Graph graph(1 + below(10));
  for (unsigned node = 0; node < graph.size(); ++node) {
    graph[node] = {leastCost + below(4), below(4) == 0, below(4) == 0, {}};
    for (unsigned input = 0; input < node; ++input)
      if (below(3) == 0)
        graph[node].inputs.push_back(input);
  }
  return graph;
}

Set solve(const Graph &graph) {
  Set cut = 0;
  for (unsigned node : minimumVertexCut(graph))
    cut |= 1U << node;
  return cut;
}

TEST(MinCut, NoPathNeedsNoCut) {
  EXPECT_THAT(minimumVertexCut({}), IsEmpty());
  EXPECT_THAT(minimumVertexCut(Graph{{0, true, false, {}}, {0, false, true, {}}}), IsEmpty());
}

TEST(MinCut, CutsAChainAtItsCheapestNode) {
  EXPECT_THAT(minimumVertexCut(chain({1, 2, 3})), ElementsAre(0));
  EXPECT_THAT(minimumVertexCut(chain({3, 1, 2})), ElementsAre(1));
  EXPECT_THAT(minimumVertexCut(chain({3, 2, 1})), ElementsAre(2));
}

TEST(MinCut, BreaksTiesTowardsTheSinks) {
  EXPECT_THAT(minimumVertexCut(chain({1, 1, 1, 2})), ElementsAre(2));
  EXPECT_THAT(minimumVertexCut(chain({0, 0, 0, 2})), ElementsAre(2));
}

TEST(MinCut, IsCheapestAndHasNoNodeToSpare) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    SCOPED_TRACE(seed);
    Graph graph = randomGraph(seed, 0);
    Set cut = solve(graph);
    ASSERT_TRUE(separates(graph, cut));
    for (Set other = 0; other < 1U << graph.size(); ++other) {
      if (!separates(graph, other))
        continue;
      ASSERT_LE(costOf(graph, cut), costOf(graph, other));
      ASSERT_TRUE(other == cut || (other & ~cut) != 0) << "a subset would do";
    }
  }
}

TEST(MinCut, NoOtherCheapestCutIsCloserToTheSinks) {
  for (unsigned seed = 0; seed < 2000; ++seed) {
    Graph graph = randomGraph(seed, 1);
    Set cut = solve(graph);
    for (Set other = 0; other < 1U << graph.size(); ++other) {
      if (costOf(graph, other) != costOf(graph, cut) || !separates(graph, other))
        continue;
      ASSERT_EQ(sinkSide(graph, cut) & ~sinkSide(graph, other), 0U) << "seed " << seed;
    }
  }
}

TEST(MinCut, TotalCostMayPassSixtyFourBits) {
  Graph graph(20000, {int64_t{1} << 50, true, true, {}});
  EXPECT_EQ(minimumVertexCut(graph).size(), graph.size());
}

TEST(MinCut, DeepGraphsNeedNoStack) {
  std::vector<int64_t> costs(300000, 2);
  costs[7] = 1;
  EXPECT_THAT(minimumVertexCut(chain(costs)), ElementsAre(7));
}

} // namespace
} // namespace berth
