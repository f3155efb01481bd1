// Dataflow: a program as the schedulers see it, with sizes and costs and no IR.

#pragma once

#include <cstdint>
#include <vector>

namespace berth::solvers {

/// A schedule is a list of nodes, in which some may recur. Each read takes the latest copy of its
/// value, and a copy holds memory from the step that makes it to the last that reads it.
struct Dataflow {
  enum class Freedom : uint8_t {
    Fixed,    ///< It stays where it is, and nothing moves up past it.
    Movable,  ///< It runs exactly once.
    Redoable, ///< It may run any number of times.
  };

  /// `output` takes the memory of `input`, which is as large, if nothing reads that later.
  struct Overwrite {
    int output;
    int input;
  };

  struct Node {
    /// Distinct values.
    std::vector<int> inputs = {};
    std::vector<int> outputs = {};
    /// The inputs that no later step may read. A node that has any is not redoable.
    std::vector<int> destroys = {};
    /// Tried in order; each value takes part in at most one.
    std::vector<Overwrite> overwrites = {};
    int64_t workspace = 0;
    /// Time, in any unit.
    int64_t cost = 0;
    int64_t flops = 0;
    Freedom freedom = Freedom::Redoable;
    /// A node is only ever put just before one of its own region. Fixed nodes bound the regions.
    int region = 0;
    /// It is not among the nodes that must run, but is the way to make its outputs again. They are
    /// first made by an earlier node, which is not redoable.
    bool isSpare = false;
  };

  /// Two spare nodes that let a value wait outside this memory. The first reads it and makes a
  /// value without bytes, from which the second makes it again.
  struct Spill {
    int store;
    int reload;
  };

  /// In an order in which they can run.
  std::vector<Node> nodes;
  /// For each value. One that no node makes must have none.
  std::vector<int64_t> bytes;
  /// At most one for each value.
  std::vector<Spill> spills = {};
};

} // namespace berth::solvers
