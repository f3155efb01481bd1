// RedoPlanner: chooses what to run again so that a value need not be held.

#pragma once

#include "passes/solvers/ScheduleEditor.h"

namespace berth::solvers {

class RedoPlanner {
public:
  struct Request {
    int value;
    /// The step before which the value must be there again.
    int before;
    /// What a byte of soft peak is worth, in units of cost.
    double bytePrice;
    /// A plan must come cheaper than this.
    double priceLimit;
    int64_t spareFlops;
    /// Whether the plan may take over later repeats, and drop other values too.
    bool isBold;
  };

  /// A node to run again on its own, from a value that the plan provides.
  struct Derivation {
    int node;
    int before;
  };

  struct Plan {
    /// In falling order; empty if no plan is within the limits.
    std::vector<int> nodes;
    /// The later repeats that these replace.
    std::vector<int> takenOver;
    std::vector<Derivation> derivations;
    /// Of the nodes, and of holding longer what they read. It is exact only to first order.
    double price = 0;
  };

  explicit RedoPlanner(const ScheduleEditor &editor);

  /// The result is valid until the next call.
  const Plan &plan(const Request &request);

private:
  struct Choice {
    double price;
    int64_t flops;
    int takenOver = Timeline::end;
    /// The step that nothing would read any more.
    int spared = Timeline::end;
  };

  Choice priceRedoing(int node, const Request &request) const;
  void need(int value, const Request &request);
  double addDerivations(int source, const Request &request);
  double holding(int value, int after, int before, const Request &request) const;

  const ScheduleEditor &editor;
  Plan result;
  /// Nodes whose outputs would have to be held longer, as a heap, and the price of that for each.
  std::vector<int> frontier;
  std::vector<double> holdingPrices;
  /// Each entry that equals `generation` is set for this plan.
  std::vector<int64_t> neededValues, frontierNodes, sparedSteps;
  int64_t generation = 0;
  /// The price of what is decided, and of holding the outputs of the frontier.
  double settled = 0, open = 0;
  /// For each value, the redoable nodes that read little else.
  std::vector<std::vector<int>> derivers;
};

} // namespace berth::solvers
