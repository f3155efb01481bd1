// MinCut: the cheapest set of nodes that separates a graph's sources from its sinks.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace berth::solvers {

struct CutNode {
  /// What it costs to cut this node: 0 or more.
  int64_t cost;
  bool source;
  bool sink;
  /// The nodes that have an edge to this one.
  std::vector<unsigned> inputs;
};

/// The cheapest set of nodes, in ascending order, that meets every path from a source to a sink.
/// Sources and sinks can be cut like any other node. Of the cheapest cuts it is the one closest to
/// the sinks, and it holds no node that it could do without, even one that costs nothing.
std::vector<unsigned> minimumVertexCut(std::span<const CutNode> nodes);

} // namespace berth::solvers
