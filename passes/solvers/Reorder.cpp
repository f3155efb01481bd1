#include "passes/solvers/Reorder.h"

#include "passes/solvers/ScheduleEditor.h"

#include <numeric>
#include <ranges>

namespace berth::solvers {
namespace {

using Freedom = Dataflow::Freedom;

/// So blunt that the soft peak is close to the mean, and every step counts.
constexpr double bluntness = 1;

/// The nodes that read a value, in a timeline that has not been edited.
auto readersOf(const Timeline &timeline, int value) {
  return timeline.events(value) |
         std::views::filter([](Timeline::Event event) { return !event.makes; }) |
         std::views::transform([&](Timeline::Event event) { return timeline.nodeOf(event.step); });
}

/// Finds the updates, and the cheap nodes that lead only to them. A large one must lead to a single
/// update, or a backward pass without FLOPs would all count as one.
std::vector<bool> findUpdateWork(const ScheduleEditor &editor, std::span<const int> updates,
                                 int64_t smallBytes) {
  constexpr int none = -1;
  constexpr int several = -2;
  const Dataflow &flow = editor.flow;
  std::vector<bool> isWork(flow.nodes.size());
  for (int update : updates)
    isWork[update] = true;
  std::vector<int> served(flow.nodes.size(), none);
  for (int index = static_cast<int>(flow.nodes.size()); index-- > 0;) {
    const Dataflow::Node &node = flow.nodes[index];
    bool onlyUpdates = true;
    int64_t largest = 0;
    for (int value : node.outputs) {
      largest = std::max(largest, flow.bytes[value]);
      for (int reader : readersOf(editor.timeline, value)) {
        if (flow.bytes[value] == 0 && !isWork[reader])
          continue;
        onlyUpdates &= isWork[reader];
        bool agrees = served[index] == none || served[index] == served[reader];
        served[index] = agrees ? served[reader] : several;
      }
    }
    bool serves =
        onlyUpdates && served[index] != none && (served[index] != several || largest <= smallBytes);
    isWork[index] = (isWork[index] || serves) && node.flops == 0 && node.freedom != Freedom::Fixed;
    if (served[index] == none)
      served[index] = index;
  }
  return isWork;
}

std::vector<int> hoistUpdates(const ScheduleEditor &editor, std::span<const int> updates,
                              int64_t smallBytes) {
  const Dataflow &flow = editor.flow;
  int count = static_cast<int>(flow.nodes.size());
  std::vector<bool> isWork = findUpdateWork(editor, updates, smallBytes);
  auto forEachPredecessor = [&](int node, auto visit) {
    for (int value : flow.nodes[node].inputs)
      if (editor.computerOf(value) >= 0)
        visit(editor.computerOf(value));
    for (int value : flow.nodes[node].destroys)
      for (int reader : readersOf(editor.timeline, value))
        visit(reader);
  };

  // The node that each could follow at the earliest, if all the work of updates moved with it.
  std::vector<int> ready(count);
  for (int node = 0, lastFixed = -1; node < count; ++node) {
    lastFixed = flow.nodes[node].freedom == Freedom::Fixed ? node : lastFixed;
    ready[node] = isWork[node] ? lastFixed : node;
    if (isWork[node])
      forEachPredecessor(node,
                         [&](int other) { ready[node] = std::max(ready[node], ready[other]); });
  }

  // The rest of that work moves only as far as an update needs it to.
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::vector<int> due = order;
  for (int update : updates)
    due[update] = ready[update];
  for (int node = count; node-- > 0;)
    if (isWork[node])
      forEachPredecessor(node, [&](int other) { due[other] = std::min(due[other], due[node]); });
  std::ranges::sort(order, {}, [&](int node) { return std::pair(due[node], node); });
  return order;
}

std::vector<int> stepsOf(const Timeline &timeline) {
  std::vector<int> steps;
  for (int step = timeline.next(Timeline::end); step != Timeline::end; step = timeline.next(step))
    steps.push_back(step);
  return steps;
}

} // namespace

std::vector<int> reorder(const Dataflow &flow, std::span<const int> updates, int64_t smallBytes) {
  ScheduleEditor editor(flow);
  Timeline &timeline = editor.timeline;
  timeline.reset(hoistUpdates(editor, updates, smallBytes));

  auto tryMove = [&](int step, int before) {
    size_t mark = timeline.mark();
    int64_t peak = timeline.peak();
    double softPeak = timeline.softPeak();
    if (!editor.move(step, before) || timeline.peak() > peak || !(timeline.softPeak() < softPeak))
      timeline.undoTo(mark);
  };
  timeline.refresh(bluntness);
  for (int step : stepsOf(timeline))
    if (timeline.growth(step) < -smallBytes)
      tryMove(step, editor.earliestPlace(step));

  timeline.refresh(bluntness);
  for (int step : stepsOf(timeline) | std::views::reverse) {
    if (timeline.growth(step) <= smallBytes || editor.nodeAt(step).freedom != Freedom::Redoable)
      continue;
    // What a loop reads is made before the loop begins.
    int before = editor.latestPlace(step);
    while (before != Timeline::end && editor.nodeAt(before).region != editor.nodeAt(step).region)
      before = timeline.lastFixedBefore(before);
    tryMove(step, before);
  }
  return timeline.order();
}

} // namespace berth::solvers
