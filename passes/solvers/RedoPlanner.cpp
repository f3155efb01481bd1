// Each input of a redone node is either held until then or redone in its turn. The cheapest choice
// is a minimum cut. This looks only at the nested cuts that come from expanding the latest ancestor
// first, which takes time in proportion to the answer and finds the waist of a residual block.

#include "passes/solvers/RedoPlanner.h"

namespace berth::solvers {

/// An input this many times smaller than another, such as a row's mean, hardly counts.
constexpr int64_t minorInputRatio = 8;

RedoPlanner::RedoPlanner(const ScheduleEditor &editor)
    : editor(editor), holdingPrices(editor.flow.nodes.size()),
      neededValues(editor.flow.bytes.size()), frontierNodes(editor.flow.nodes.size()),
      sparedSteps(editor.timeline.stepLimit()), derivers(editor.flow.bytes.size()) {
  const Dataflow &flow = editor.flow;
  auto bytesOf = [&](int value) { return flow.bytes[value]; };
  for (int index = 0; index < std::ssize(flow.nodes); ++index) {
    const Dataflow::Node &node = flow.nodes[index];
    if (node.freedom != Dataflow::Freedom::Redoable || node.inputs.empty() ||
        std::ranges::none_of(node.outputs, bytesOf))
      continue;
    int source = std::ranges::max(node.inputs, {}, bytesOf);
    if (std::ranges::all_of(node.inputs, [&](int value) {
          return value == source || minorInputRatio * bytesOf(value) <= bytesOf(source);
        }))
      derivers[source].push_back(index);
  }
}

/// Once `source` is there for the redone nodes, what is made from it alone need not be held too.
/// Without this, no plan would trade two saved tensors for the one that both come from.
double RedoPlanner::addDerivations(int source, const Request &request) {
  const Timeline &timeline = editor.timeline;
  double total = 0;
  for (int node : derivers[source]) {
    const Dataflow::Node &deriver = editor.flow.nodes[node];
    int value = std::ranges::max(deriver.outputs, {}, [&](int v) { return editor.flow.bytes[v]; });
    size_t index = timeline.eventIndex(value, request.before);
    if (frontierNodes[node] == generation || index == 0 || !timeline.isReadFrom(value, index) ||
        deriver.flops > request.spareFlops)
      continue;
    int after = timeline.events(value)[index - 1].step;
    int reader = timeline.events(value)[index].step;
    double gain = holding(value, after, reader, request) -
                  holding(source, request.before, reader, request) -
                  static_cast<double>(deriver.cost);
    if (gain > 0 && editor.mayRedo(node, reader)) {
      result.derivations.push_back({node, reader});
      total += gain;
    }
  }
  return total;
}

double RedoPlanner::holding(int value, int after, int before, const Request &request) const {
  return request.bytePrice * static_cast<double>(editor.flow.bytes[value]) *
         editor.timeline.share(after, before);
}

RedoPlanner::Choice RedoPlanner::priceRedoing(int node, const Request &request) const {
  const Timeline &timeline = editor.timeline;
  const Dataflow::Node &redone = editor.flow.nodes[node];

  int maker = Timeline::end;
  auto goesUnread = [&](int value) {
    auto events = timeline.events(value);
    size_t index = timeline.eventIndex(value, request.before) - 1;
    while (!events[index].makes && sparedSteps[events[index].step] == generation)
      --index;
    maker = events[index].step;
    return timeline.nodeOf(maker) == node;
  };
  if (std::ranges::all_of(redone.outputs, goesUnread))
    return {.price = 0, .flops = 0, .spared = maker};

  Choice afresh = {static_cast<double>(redone.cost), redone.flops};
  int later =
      request.isBold ? editor.makerFrom(redone.outputs.front(), request.before) : Timeline::end;
  if (later == Timeline::end || later == request.before)
    return afresh;
  double price = 0;
  for (int value : redone.outputs)
    price += holding(value, request.before, later, request);
  return price < afresh.price || afresh.flops > request.spareFlops ? Choice{price, 0, later}
                                                                   : afresh;
}

/// Holds a value until the redone nodes run, unless its node is later chosen too.
void RedoPlanner::need(int value, const Request &request) {
  const Timeline &timeline = editor.timeline;
  if (editor.flow.bytes[value] == 0 || neededValues[value] == generation)
    return;
  neededValues[value] = generation;
  size_t index = timeline.eventIndex(value, request.before);
  if (timeline.isReadFrom(value, index))
    return;

  int node = editor.producerOf(value, request.before);
  if (frontierNodes[node] != generation) {
    frontierNodes[node] = generation;
    holdingPrices[node] = 0;
    frontier.push_back(node);
    std::ranges::push_heap(frontier);
  }
  double price = holding(value, timeline.events(value)[index - 1].step, request.before, request);
  holdingPrices[node] += price;
  open += price;
  if (request.isBold)
    settled -= std::min(price, addDerivations(value, request));
}

const RedoPlanner::Plan &RedoPlanner::plan(const Request &request) {
  ++generation;
  if (sparedSteps.size() < editor.timeline.stepLimit())
    sparedSteps.resize(2 * editor.timeline.stepLimit());
  int root = editor.producerOf(request.value, request.before);
  frontier.assign(1, root);
  frontierNodes[root] = generation;
  holdingPrices[root] = 0;
  result.nodes.clear();
  result.takenOver.clear();
  result.derivations.clear();
  result.price = request.priceLimit;

  size_t bestNodes = 0;
  size_t bestTakenOver = 0;
  size_t bestDerivations = 0;
  settled = open = 0;
  Request rest = request;
  while (!frontier.empty() && settled < result.price) {
    std::ranges::pop_heap(frontier);
    int node = frontier.back();
    frontier.pop_back();
    open -= holdingPrices[node];

    bool possible = editor.mayRedo(node, request.before);
    Choice choice = possible ? priceRedoing(node, rest) : Choice{};
    if (!possible || choice.flops > rest.spareFlops ||
        (node != root && holdingPrices[node] <= choice.price)) {
      settled += holdingPrices[node];
      continue;
    }
    settled += choice.price;
    rest.spareFlops -= choice.flops;
    sparedSteps[choice.spared] = generation;
    result.nodes.push_back(node);
    if (choice.takenOver != Timeline::end)
      result.takenOver.push_back(choice.takenOver);
    for (int value : editor.flow.nodes[node].inputs)
      need(value, request);

    if (settled + open < result.price) {
      result.price = settled + open;
      bestNodes = result.nodes.size();
      bestTakenOver = result.takenOver.size();
      bestDerivations = result.derivations.size();
    }
  }
  result.nodes.resize(bestNodes);
  result.takenOver.resize(bestTakenOver);
  result.derivations.resize(bestDerivations);
  return result;
}

} // namespace berth::solvers
