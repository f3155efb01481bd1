// MinCut: a minimum vertex cut, by maximum flow.
//
// Each node becomes two vertices, joined by an arc with the node's cost as its capacity. All other
// arcs are unbounded, so a minimum cut crosses only those. The flow is found by Dinic's algorithm,
// without recursion, because a model's graph can be as deep as it is large.

#include "passes/solvers/MinCut.h"

#include <algorithm>
#include <cstddef>
#include <limits>
#include <utility>

namespace berth::solvers {
namespace {

/// Cannot overflow: no arc carries more than the cost of one node, and no total is kept.
constexpr int64_t unbounded = std::numeric_limits<int64_t>::max();
constexpr unsigned unreached = std::numeric_limits<unsigned>::max();

class FlowNetwork {
public:
  FlowNetwork(size_t vertices, unsigned source, unsigned sink)
      : source(source), sink(sink), arcsFrom(vertices) {}

  void connect(unsigned from, unsigned to, int64_t capacity) {
    arcsFrom[from].push_back(arcs.size());
    arcs.push_back({to, capacity});
    arcsFrom[to].push_back(arcs.size());
    arcs.push_back({from, 0});
  }

  void maximizeFlow() {
    while (measureDistances())
      saturateShortestPaths();
  }

  /// Whether more could flow from `vertex` to the sink, once the flow is at its maximum.
  bool reachesSink(unsigned vertex) const { return distance[vertex] != unreached; }

private:
  /// Arcs come in pairs: the reverse of arc `a` is `a ^ 1`.
  struct Arc {
    unsigned to;
    int64_t spare;
  };

  /// Finds each vertex's distance to the sink, and returns whether the source has one.
  bool measureDistances() {
    distance.assign(arcsFrom.size(), unreached);
    distance[sink] = 0;
    std::vector<unsigned> queue{sink};
    for (size_t next = 0; next < queue.size(); ++next) {
      unsigned vertex = queue[next];
      for (size_t arc : arcsFrom[vertex]) {
        unsigned neighbour = arcs[arc].to;
        if (arcs[arc ^ 1].spare > 0 && !reachesSink(neighbour)) {
          distance[neighbour] = distance[vertex] + 1;
          queue.push_back(neighbour);
        }
      }
    }
    return reachesSink(source);
  }

  /// Walks downhill from the source until every shortest path has a full arc.
  void saturateShortestPaths() {
    std::vector<size_t> tried(arcsFrom.size());
    std::vector<size_t> path;
    while (true) {
      unsigned vertex = path.empty() ? source : arcs[path.back()].to;
      if (vertex == sink) {
        saturate(path);
      } else if (tried[vertex] < arcsFrom[vertex].size()) {
        size_t arc = arcsFrom[vertex][tried[vertex]];
        if (arcs[arc].spare > 0 && distance[arcs[arc].to] == distance[vertex] - 1)
          path.push_back(arc);
        else
          ++tried[vertex];
      } else if (vertex != source) {
        distance[vertex] = unreached;
        path.pop_back();
      } else {
        return;
      }
    }
  }

  /// Sends all it can along `path`, then shortens it to just before its first full arc.
  void saturate(std::vector<size_t> &path) {
    auto narrowest = std::ranges::min_element(path, {}, [&](size_t a) { return arcs[a].spare; });
    int64_t flow = arcs[*narrowest].spare;
    for (size_t arc : path) {
      arcs[arc].spare -= flow;
      arcs[arc ^ 1].spare += flow;
    }
    path.erase(narrowest, path.end());
  }

  unsigned source, sink;
  std::vector<Arc> arcs;
  std::vector<std::vector<size_t>> arcsFrom;
  std::vector<unsigned> distance;
};

using Adjacency = std::vector<std::vector<unsigned>>;

/// The members of `cut` that are met first on some walk from `starts`.
std::vector<bool> firstMet(const std::vector<bool> &cut, std::vector<unsigned> starts,
                           const Adjacency &neighbours) {
  std::vector<bool> met(cut.size());
  std::vector<bool> seen(cut.size());
  std::vector<unsigned> pending = std::move(starts);
  while (!pending.empty()) {
    unsigned node = pending.back();
    pending.pop_back();
    if (seen[node])
      continue;
    seen[node] = true;
    if (cut[node])
      met[node] = true;
    else
      pending.insert(pending.end(), neighbours[node].begin(), neighbours[node].end());
  }
  return met;
}

/// A node that costs nothing counts as full even if no path needs it cut. This drops those.
std::vector<bool> dropNeedless(const std::vector<bool> &cut, std::span<const CutNode> nodes) {
  std::vector<unsigned> sources, sinks;
  Adjacency inputs(nodes.size()), users(nodes.size());
  for (unsigned node = 0; node < nodes.size(); ++node) {
    if (nodes[node].source)
      sources.push_back(node);
    if (nodes[node].sink)
      sinks.push_back(node);
    inputs[node] = nodes[node].inputs;
    for (unsigned input : inputs[node])
      users[input].push_back(node);
  }
  return firstMet(firstMet(cut, std::move(sinks), inputs), std::move(sources), users);
}

} // namespace

std::vector<unsigned> minimumVertexCut(std::span<const CutNode> nodes) {
  auto entryOf = [](unsigned node) { return 2 + 2 * node; };
  auto exitOf = [](unsigned node) { return 3 + 2 * node; };
  constexpr unsigned source = 0, sink = 1;
  FlowNetwork network(2 + 2 * nodes.size(), source, sink);
  for (unsigned node = 0; node < nodes.size(); ++node) {
    network.connect(entryOf(node), exitOf(node), nodes[node].cost);
    if (nodes[node].source)
      network.connect(source, entryOf(node), unbounded);
    if (nodes[node].sink)
      network.connect(exitOf(node), sink, unbounded);
    for (unsigned input : nodes[node].inputs)
      network.connect(exitOf(input), entryOf(node), unbounded);
  }
  network.maximizeFlow();

  std::vector<bool> isCut(nodes.size());
  for (unsigned node = 0; node < nodes.size(); ++node)
    isCut[node] = !network.reachesSink(entryOf(node)) && network.reachesSink(exitOf(node));
  isCut = dropNeedless(isCut, nodes);

  std::vector<unsigned> cut;
  for (unsigned node = 0; node < nodes.size(); ++node)
    if (isCut[node])
      cut.push_back(node);
  return cut;
}

} // namespace berth::solvers
