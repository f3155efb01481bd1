#include "passes/solvers/ScheduleEditor.h"

#include <ranges>

namespace berth::solvers {

using Freedom = Dataflow::Freedom;

ScheduleEditor::ScheduleEditor(const Dataflow &flow)
    : flow(flow), timeline(flow), producers(flow.bytes.size(), -1),
      destroyers(flow.bytes.size(), -1), spills(flow.bytes.size()) {
  for (const Dataflow::Spill &spill : flow.spills)
    spills[flow.nodes[spill.reload].outputs.front()] = &spill;
  for (int node = 0; node < std::ssize(flow.nodes); ++node) {
    for (int value : flow.nodes[node].outputs)
      if (!spills[value] || spills[value]->reload != node)
        producers[value] = node;
    for (int value : flow.nodes[node].destroys)
      destroyers[value] = node;
  }
}

bool ScheduleEditor::isStored(int value, int before) const {
  return spills[value] &&
         timeline.eventIndex(flow.nodes[spills[value]->store].outputs.front(), before) > 0;
}

bool ScheduleEditor::mayRedo(int node, int before) const {
  return flow.nodes[node].freedom == Freedom::Redoable &&
         flow.nodes[node].region == nodeAt(before).region;
}

int ScheduleEditor::makerBefore(int value, int step) const {
  if (producers[value] < 0)
    return Timeline::end;
  size_t index = timeline.makerIndex(value, step);
  return index > 0 ? timeline.makers(value)[index - 1] : Timeline::end;
}

int ScheduleEditor::makerFrom(int value, int step) const {
  size_t index = timeline.makerIndex(value, step);
  return index < timeline.makers(value).size() ? timeline.makers(value)[index] : Timeline::end;
}

bool ScheduleEditor::isRepeat(int step) const {
  const std::vector<int> &outputs = nodeAt(step).outputs;
  return !outputs.empty() && timeline.events(outputs.front()).front().step != step;
}

int ScheduleEditor::stepOfDestroyer(int value) const {
  if (destroyers[value] >= 0)
    for (Timeline::Event event : std::views::reverse(timeline.events(value)))
      if (timeline.nodeOf(event.step) == destroyers[value])
        return event.step;
  return Timeline::end;
}

int ScheduleEditor::earliestPlace(int step) const {
  const Dataflow::Node &node = nodeAt(step);
  if (node.freedom == Freedom::Fixed)
    return step;
  int after = Timeline::end;
  auto follow = [&](int other) {
    if (other != Timeline::end && (after == Timeline::end || timeline.precedes(after, other)))
      after = other;
  };
  for (int value : node.inputs) {
    size_t index = timeline.eventIndex(value, step);
    bool frees = flow.bytes[value] > 0 && !timeline.isReadFrom(value, index + 1);
    if (index > 0 && (frees || destroyers[value] == timeline.nodeOf(step)))
      follow(timeline.events(value)[index - 1].step);
    else
      follow(makerBefore(value, step));
  }
  for (int value : node.outputs)
    if (size_t index = timeline.eventIndex(value, step); index > 0)
      follow(timeline.events(value)[index - 1].step);
  follow(timeline.lastFixedBefore(step));
  return timeline.next(after);
}

int ScheduleEditor::latestPlace(int step) const {
  int before = Timeline::end;
  auto precede = [&](int other) {
    if (other != step && timeline.precedes(other, before))
      before = other;
  };
  for (int value : nodeAt(step).outputs)
    if (size_t next = timeline.eventIndex(value, step) + 1; next < timeline.events(value).size())
      precede(timeline.events(value)[next].step);
  for (int value : nodeAt(step).inputs)
    precede(stepOfDestroyer(value));
  return before;
}

bool ScheduleEditor::move(int step, int before) {
  if (before == step || before == timeline.next(step) || before == Timeline::end ||
      nodeAt(step).freedom == Freedom::Fixed || nodeAt(step).region != nodeAt(before).region)
    return false;
  timeline.insert(timeline.nodeOf(step), before);
  timeline.remove(step);
  return true;
}

bool ScheduleEditor::delayDestroyers(int reader, int before) {
  for (int value : nodeAt(reader).inputs) {
    int destroyer = stepOfDestroyer(value);
    if (destroyer == Timeline::end || !timeline.precedes(destroyer, reader))
      continue;
    for (int output : nodeAt(destroyer).outputs)
      if (timeline.eventIndex(output, before) > 1)
        return false;
    if (!move(destroyer, before) || !delayDestroyers(timeline.previous(before), before))
      return false;
  }
  return true;
}

bool ScheduleEditor::redo(std::span<const int> nodes, int before) {
  for (int node : nodes)
    if (int value = flow.nodes[node].outputs.front();
        spills[value] && spills[value]->reload == node && !isStored(value, before))
      return false;
  added.clear();
  for (int node : std::views::reverse(nodes))
    added.push_back(timeline.insert(node, before));
  for (int step : added)
    if (!delayDestroyers(step, before))
      return false;
  for (int step : std::views::reverse(added))
    if (int earlier = makerBefore(nodeAt(step).outputs.front(), step); isUnread(earlier))
      removeWithUnread(earlier);
  return true;
}

bool ScheduleEditor::spill(int value, int before) {
  auto [store, reload] = *spills[value];
  if (!isStored(value, before)) {
    int place = timeline.next(makerBefore(value, before));
    if (!timeline.events(flow.nodes[store].outputs.front()).empty() || !mayRedo(store, place))
      return false;
    timeline.insert(store, place);
  }
  return mayRedo(reload, before) && redo({&reload, 1}, before);
}

bool ScheduleEditor::isUnread(int step) const {
  return timeline.contains(step) && nodeAt(step).freedom == Freedom::Redoable &&
         std::ranges::none_of(nodeAt(step).outputs, [&](int value) {
           return timeline.isReadFrom(value, timeline.eventIndex(value, step) + 1);
         });
}

void ScheduleEditor::removeWithUnread(int step) {
  auto remove = [&](int doomed) {
    for (int value : nodeAt(doomed).inputs)
      pending.push_back(makerBefore(value, doomed));
    timeline.remove(doomed);
  };
  remove(step);
  while (!pending.empty()) {
    int maker = pending.back();
    pending.pop_back();
    if (isUnread(maker))
      remove(maker);
  }
}

} // namespace berth::solvers
