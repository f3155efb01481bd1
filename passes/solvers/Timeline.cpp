// An edit changes what only a few steps allocate and free: its own, and for each value that it
// touches, the one before it. So it costs a few walks up a segment tree of prefix sums. The idea
// of keeping a schedule's peak in such a tree is FastSA's. A value's events lie in a gap buffer,
// since some have thousands, and one change edits many that are neighbours.

#include "passes/solvers/Timeline.h"

#include <bit>
#include <cmath>
#include <utility>

namespace berth::solvers {
namespace {

constexpr int64_t rankLimit = int64_t{1} << 32;
/// Steps tend to be inserted in order, so a new one leaves most of a gap to those after it.
constexpr int64_t rankStride = 1 << 16;

} // namespace

Timeline::Timeline(const Dataflow &flow)
    : flow(flow), eventsOf(flow.bytes.size()), makersOf(flow.bytes.size()) {
  std::vector<int> order;
  for (int node = 0; node < std::ssize(flow.nodes); ++node)
    if (!flow.nodes[node].isSpare)
      order.push_back(node);
  reset(order);
}

void Timeline::reset(std::span<const int> order) {
  for (GapBuffer<Event> &events : eventsOf)
    events.clear();
  for (std::vector<int> &makers : makersOf)
    makers.clear();
  totalCost = totalFlops = 0;
  stepCount = std::ssize(order);
  staleSteps.clear();
  staleSlots.clear();
  fixedSteps.clear();
  int count = static_cast<int>(order.size());
  steps.assign(1, {.previous = count, .next = count > 0 ? 1 : end, .slot = count});
  for (int node : order) {
    int step = static_cast<int>(steps.size());
    steps.push_back({.node = node,
                     .previous = step - 1,
                     .next = step < count ? step + 1 : end,
                     .slot = step - 1,
                     .placed = true});
    for (int value : flow.nodes[node].inputs)
      eventsOf[value].append({step, false});
    for (int value : flow.nodes[node].outputs) {
      eventsOf[value].append({step, true});
      makersOf[value].push_back(step);
    }
    if (flow.nodes[node].freedom == Dataflow::Freedom::Fixed)
      fixedSteps.push_back(step);
    totalCost += flow.nodes[node].cost;
    totalFlops += flow.nodes[node].flops;
  }
  for (int step = 1; step <= count; ++step)
    measure(step);
  refresh(1);
}

std::vector<int> Timeline::order() const {
  std::vector<int> nodes;
  nodes.reserve(stepCount);
  for (int step = next(end); step != end; step = next(step))
    nodes.push_back(nodeOf(step));
  return nodes;
}

void Timeline::refresh(double sharpness) {
  if (!staleSteps.empty() || !staleSlots.empty())
    total();
  journal.clear();
  firstInSlot.clear();
  Span whole;
  for (int step = next(end); step != end; step = next(step)) {
    steps[step].slot = static_cast<int>(firstInSlot.size());
    steps[step].rank = rankLimit / 2;
    firstInSlot.push_back(step);
    whole = whole.then({steps[step].span.growth, steps[step].span.peak});
  }
  steps[end].slot = static_cast<int>(firstInSlot.size());
  firstInSlot.push_back(end);
  softness = static_cast<double>(std::max<int64_t>(1, whole.peak)) / sharpness;

  size_t leaves = std::bit_ceil(firstInSlot.size());
  tree.assign(2 * leaves, {});
  shareBefore.assign(firstInSlot.size() + 1, 0);
  whole = {};
  for (size_t slot = 0; slot < firstInSlot.size(); ++slot) {
    if (int step = firstInSlot[slot]; step != end) {
      weigh(steps[step].span);
      tree[leaves + slot] = steps[step].span;
    }
    whole = whole.then(tree[leaves + slot]);
    shareBefore[slot + 1] = whole.weight;
  }
  for (double &share : shareBefore)
    share /= std::max(1.0, whole.weight);
  for (size_t index = leaves; --index > 0;)
    tree[index] = tree[2 * index].then(tree[2 * index + 1]);
  work += 4 * stepCount;
}

size_t Timeline::eventIndex(int value, int step) const {
  ++work;
  int64_t time = steps[step].time();
  return eventsOf[value].partitionPoint(
      [&](Event event) { return steps[event.step].time() < time; });
}

size_t Timeline::makerIndex(int value, int step) const {
  ++work;
  const std::vector<int> &makers = makersOf[value];
  return std::ranges::partition_point(makers, [&](int maker) { return precedes(maker, step); }) -
         makers.begin();
}

int Timeline::lastFixedBefore(int step) const {
  auto later =
      std::ranges::partition_point(fixedSteps, [&](int fixed) { return precedes(fixed, step); });
  return later == fixedSteps.begin() ? end : *std::prev(later);
}

int Timeline::insert(int node, int before) {
  int step = static_cast<int>(steps.size());
  steps.push_back({.node = node, .next = before, .slot = steps[before].slot});
  link(step);
  journal.push_back(step);
  return step;
}

void Timeline::remove(int step) {
  unlink(step);
  journal.push_back(step);
}

// A removed step remembers its slot and its successor, which is back in place by its turn. An
// inserted one is by then the newest, and its number is free again.
void Timeline::undoTo(size_t mark) {
  for (; journal.size() > mark; journal.pop_back()) {
    int step = journal.back();
    if (contains(step)) {
      unlink(step);
      steps.pop_back();
    } else {
      link(step);
    }
  }
}

void Timeline::rank(int step) {
  int slot = steps[step].slot;
  auto sharesSlot = [&](int other) { return other != end && steps[other].slot == slot; };
  if (!sharesSlot(previous(step)))
    firstInSlot[slot] = step;
  int64_t lower = sharesSlot(previous(step)) ? steps[previous(step)].rank : 0;
  int64_t upper = sharesSlot(next(step)) ? steps[next(step)].rank : rankLimit;
  if (upper - lower > 1) {
    steps[step].rank = lower + std::min(rankStride, (upper - lower) / 2);
    return;
  }
  int64_t count = 0;
  for (int other = firstInSlot[slot]; sharesSlot(other); other = next(other))
    ++count;
  int64_t position = 0;
  for (int other = firstInSlot[slot]; sharesSlot(other); other = next(other))
    steps[other].rank = ++position * (rankLimit / (count + 1));
  work += count;
}

void Timeline::link(int step) {
  Step &linked = steps[step];
  linked.previous = previous(linked.next);
  steps[linked.previous].next = steps[linked.next].previous = step;
  linked.placed = true;
  rank(step);

  auto add = [&](int value, bool makes) {
    GapBuffer<Event> &events = eventsOf[value];
    size_t index = eventIndex(value, step);
    if (index > 0 && flow.bytes[value] > 0 && isReadFrom(value, index) == makes)
      invalidate(events[index - 1].step);
    events.insert(index, {step, makes});
    if (makes)
      makersOf[value].insert(
          makersOf[value].begin() + static_cast<ptrdiff_t>(makerIndex(value, step)), step);
  };
  const Dataflow::Node &node = flow.nodes[linked.node];
  for (int value : node.inputs)
    add(value, false);
  for (int value : node.outputs)
    add(value, true);
  invalidate(step);
  totalCost += node.cost;
  totalFlops += node.flops;
  ++stepCount;
}

void Timeline::unlink(int step) {
  auto erase = [&](int value, bool makes) {
    GapBuffer<Event> &events = eventsOf[value];
    size_t index = eventIndex(value, step);
    events.erase(index);
    if (makes)
      std::erase(makersOf[value], step);
    if (index > 0 && flow.bytes[value] > 0 && isReadFrom(value, index) == makes)
      invalidate(events[index - 1].step);
  };
  Step &unlinked = steps[step];
  const Dataflow::Node &node = flow.nodes[unlinked.node];
  for (int value : node.inputs)
    erase(value, false);
  for (int value : node.outputs)
    erase(value, true);
  staleSlots.push_back(unlinked.slot);
  totalCost -= node.cost;
  totalFlops -= node.flops;
  --stepCount;

  steps[unlinked.previous].next = unlinked.next;
  steps[unlinked.next].previous = unlinked.previous;
  unlinked.placed = false;
  if (firstInSlot[unlinked.slot] == step)
    firstInSlot[unlinked.slot] = steps[unlinked.next].slot == unlinked.slot ? unlinked.next : end;
}

void Timeline::invalidate(int step) {
  if (!steps[step].stale)
    staleSteps.push_back(step);
  steps[step].stale = true;
}

void Timeline::measure(int step) {
  const Dataflow::Node &node = flow.nodes[nodeOf(step)];
  auto diesHere = [&](int value) { return !isReadFrom(value, eventIndex(value, step) + 1); };
  Span &span = steps[step].span;
  span = {.peak = node.workspace};
  for (int value : node.outputs) {
    span.peak += flow.bytes[value];
    span.growth += diesHere(value) ? 0 : flow.bytes[value];
  }
  for (int value : node.inputs)
    if (flow.bytes[value] > 0 && diesHere(value))
      span.growth -= flow.bytes[value];

  replaced.clear();
  for (auto [output, input] : node.overwrites) {
    auto takesPart = [&](int value) { return value == output || value == input; };
    if (std::ranges::none_of(replaced, takesPart) && diesHere(input)) {
      span.peak -= flow.bytes[output];
      replaced.insert(replaced.end(), {output, input});
    }
  }
}

void Timeline::weigh(Span &span) const {
  span.factor = std::exp(static_cast<double>(span.growth) / softness);
  span.weight = std::exp(static_cast<double>(span.peak) / softness);
}

void Timeline::updateSlot(int slot) {
  Span span;
  for (int step = firstInSlot[slot]; step != end && steps[step].slot == slot; step = next(step)) {
    span = span.then(steps[step].span);
    ++work;
  }
  size_t index = tree.size() / 2 + slot;
  tree[index] = span;
  while ((index /= 2) > 0)
    tree[index] = tree[2 * index].then(tree[2 * index + 1]);
  work += 6;
}

const Timeline::Span &Timeline::total() {
  for (int step : staleSteps) {
    if (step >= std::ssize(steps) || !std::exchange(steps[step].stale, false) || !contains(step))
      continue;
    measure(step);
    weigh(steps[step].span);
    staleSlots.push_back(steps[step].slot);
  }
  std::ranges::sort(staleSlots);
  staleSlots.erase(std::ranges::unique(staleSlots).begin(), staleSlots.end());
  for (int slot : staleSlots)
    updateSlot(slot);
  staleSteps.clear();
  staleSlots.clear();
  return tree[1];
}

// An edit that overflows the weights gives infinity or NaN, and so never looks like a gain.
double Timeline::softPeak() { return softness * std::log(total().weight); }

} // namespace berth::solvers
