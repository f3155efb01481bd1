// A local search on cost + price * soft peak, while the price of a byte rises. Each round prices
// the possible changes to first order, tries them from the best bargain down, and keeps those that
// truly gain. Schedules met on the way make up the frontier, so no budget is ever an input.
//
// Nothing treats a repeated node differently from the first of its kind, so recomputation nests to
// any depth. The search is greedy, and can miss a schedule; a small problem has work to spare,
// which goes into random changes to the schedules found, and new descents from there.

#include "passes/solvers/ScheduleSearch.h"

#include "passes/solvers/RedoPlanner.h"

#include <cmath>
#include <limits>
#include <random>
#include <tuple>
#include <utility>

namespace berth::solvers {
namespace {

/// The price of the whole peak, as a multiple of the cost of running each node once.
constexpr double lowestPrice = 0.01;
constexpr double priceGrowth = 2;
/// See Timeline::refresh. A descent starts blunt, to see peaks coming, and ends sharp.
constexpr double blunt = 20, sharp = 150;
/// Prices are stale once the peak has fallen by this share.
constexpr double fallPerRound = 0.1;
/// A price is kept while a round lowers the soft peak by this share.
constexpr double goodProgress = 0.02;
/// The distance between the schedules that are noted within a round.
constexpr double fallPerNote = 0.015;
/// Gains below this share of the peak are noise.
constexpr double negligible = 1e-5;
/// No schedule is longer, or costs more, than this many times the first.
constexpr int64_t maxGrowth = 6;
/// In units of Timeline::work. A search that has done less than the second goes on exploring.
constexpr int64_t maxWorkPerNode = 20'000, enoughWork = 300'000;

class Search {
public:
  // NOLINTNEXTLINE(bugprone-random-generator-seed): a plan must be the same each time.
  Search(const Dataflow &flow, std::span<const int64_t> flopLimits, double highestPrice)
      : flow(flow), flopLimits(flopLimits), highestPrice(highestPrice), editor(flow),
        timeline(editor.timeline), planner(editor), baseCost(timeline.cost()),
        baseFlops(timeline.flops()) {}

  std::vector<Schedule> run() {
    Schedule first = current();
    found.push_back(first);
    if (first.peak > 0) {
      descend(priceOfPeak(lowestPrice), flopLimits.size() - 1, /*branch=*/true);
      while (timeline.work < enoughWork && !isExhausted())
        explore();
    }
    std::erase_if(found, [&](const Schedule &other) { return other.peak >= first.peak; });
    found.push_back(std::move(first));
    std::ranges::sort(found, {}, [](const Schedule &s) { return std::pair(-s.peak, s.extraCost); });
    return std::move(found);
  }

private:
  enum class Kind : uint8_t { Hoist, Restore, Drop, Spill };

  struct Change {
    Kind kind;
    /// What is hoisted or removed, or the step after which `value` is dropped.
    int step;
    int value;
    double merit;
  };

  int64_t extraFlops() const { return timeline.flops() - baseFlops; }
  Schedule current() {
    return {timeline.order(), timeline.peak(), timeline.cost() - baseCost, extraFlops()};
  }
  double priceOfPeak(double multiple) {
    return multiple * static_cast<double>(std::max<int64_t>(1, baseCost)) /
           static_cast<double>(std::max<int64_t>(1, timeline.peak()));
  }
  double objective() { return static_cast<double>(timeline.cost()) + price * timeline.softPeak(); }
  size_t tierOf(int64_t flops) const {
    return std::ranges::lower_bound(flopLimits, flops) - flopLimits.begin();
  }
  bool isWithinLimits() const {
    return extraFlops() <= flopLimit && timeline.cost() <= maxGrowth * baseCost &&
           timeline.size() <= maxGrowth * std::ssize(flow.nodes);
  }
  bool isExhausted() const { return timeline.work > maxWorkPerNode * std::ssize(flow.nodes); }

  void note() {
    auto beats = [&](const Schedule &a, const Schedule &b) {
      return a.peak <= b.peak && a.extraCost <= b.extraCost &&
             tierOf(a.extraFlops) <= tierOf(b.extraFlops);
    };
    Schedule now = {{}, timeline.peak(), timeline.cost() - baseCost, extraFlops()};
    timeline.work += std::ssize(found);
    if (std::ranges::any_of(found, [&](const Schedule &other) { return beats(other, now); }))
      return;
    std::erase_if(found, [&](const Schedule &other) { return beats(now, other); });
    found.push_back(current());
  }

  /// Raises the price to its highest. With `branch`, each lower limit on FLOPs gets a descent
  /// of its own, from the last schedule within it.
  void descend(double startingPrice, size_t tier, bool branch) {
    size_t lowerTier = branch ? 0 : tier;
    price = startingPrice;
    while (price <= priceOfPeak(highestPrice) && !isExhausted()) {
      flopLimit = flopLimits[tier];
      std::vector<int> before = lowerTier < tier ? timeline.order() : std::vector<int>();
      double progress = improve(blunt);
      for (; lowerTier < tier && extraFlops() > flopLimits[lowerTier]; ++lowerTier) {
        std::vector<int> after = timeline.order();
        double resumedPrice = price;
        timeline.reset(before);
        descend(price, lowerTier, /*branch=*/false);
        timeline.reset(after);
        price = resumedPrice;
      }
      if (progress < goodProgress)
        price *= priceGrowth;
    }
    flopLimit = flopLimits[tier];
    settle(sharp);
  }

  void settle(double sharpness) {
    constexpr int maxRounds = 8;
    for (int round = 0; round < maxRounds && !isExhausted(); ++round)
      if (improve(sharpness) == 0)
        break;
  }

  /// One round. Returns the share by which the soft peak changed.
  double improve(double sharpness) {
    timeline.refresh(sharpness);
    changes.clear();
    listRestores();
    listDropsAndHoists();
    std::ranges::sort(changes, {}, [](const Change &change) {
      // Spills compete with drops.
      return std::tuple(std::min(change.kind, Kind::Drop), -change.merit, change.kind, change.step,
                        change.value);
    });

    double start = timeline.softPeak();
    auto noted = static_cast<double>(timeline.peak());
    double floor = start - fallPerRound * noted;
    bool changed = false;
    for (const Change &change : changes) {
      if (!timeline.contains(change.step) || !attempt(change))
        continue;
      changed = true;
      if (auto peak = static_cast<double>(timeline.peak()); peak < (1 - fallPerNote) * noted) {
        note();
        noted = peak;
      }
      if (timeline.softPeak() < floor || isExhausted())
        break;
    }
    note();
    return changed ? std::max(negligible, 1 - timeline.softPeak() / start) : 0;
  }

  double holding(int value, int after, int before) const {
    return price * static_cast<double>(flow.bytes[value]) * timeline.share(after, before);
  }

  /// Lists the repeats that seem to cost more than holding their outputs would. Each is charged
  /// for the repeats whose last reader it is, and for what it keeps alive.
  void listRestores() {
    charges.assign(timeline.stepLimit(), 0);
    for (int step = timeline.next(Timeline::end); step != Timeline::end;
         step = timeline.next(step)) {
      if (!editor.isRepeat(step))
        continue;
      const Dataflow::Node &node = editor.nodeAt(step);
      double &charge = charges[step];
      charge = static_cast<double>(node.cost);
      // The only reload of a value answers for its store.
      if (const Dataflow::Spill *spill = editor.spillOf(node.outputs.front());
          spill && spill->reload == timeline.nodeOf(step) &&
          timeline.events(node.inputs.front()).size() == 2)
        charge += static_cast<double>(flow.nodes[spill->store].cost);
      for (int value : node.inputs) {
        size_t index = flow.bytes[value] > 0 ? timeline.eventIndex(value, step) : 0;
        if (index > 0 && !timeline.isReadFrom(value, index + 1))
          charge += holding(value, timeline.events(value)[index - 1].step, step) +
                    std::exchange(charges[editor.makerBefore(value, step)], 0);
      }
      double held = 0;
      for (int value : node.outputs)
        if (size_t index = timeline.eventIndex(value, step); timeline.isReadFrom(value, index + 1))
          held += holding(value, timeline.events(value)[index - 1].step, step);
      if (held < charge)
        changes.push_back({Kind::Restore, step, 0, charge - held});
    }
  }

  void listDropsAndHoists() {
    double least = price * negligible * static_cast<double>(timeline.peak());
    for (int value = 0; value < std::ssize(flow.bytes); ++value) {
      auto events = timeline.events(value);
      for (size_t index = 1; flow.bytes[value] > 0 && index < events.size(); ++index) {
        int after = events[index - 1].step;
        int reader = events[index].step;
        double gain = holding(value, after, reader);
        if (events[index].makes || gain <= least)
          continue;
        if (!timeline.isReadFrom(value, index + 1) && timeline.growth(reader) < 0)
          if (int place = editor.earliestPlace(reader);
              holding(value, place, reader) > least || place == timeline.previous(reader))
            changes.push_back({Kind::Hoist, reader, value, gain});
        const RedoPlanner::Plan &plan = planDrop(value, reader, gain, /*isBold=*/true);
        if (!plan.nodes.empty())
          changes.push_back({Kind::Drop, after, value, gain / (plan.price + least)});
        if (const Dataflow::Spill *spill = editor.spillOf(value))
          if (auto cost = static_cast<double>(flow.nodes[spill->store].cost +
                                              flow.nodes[spill->reload].cost);
              cost < gain && !editor.isStored(value, reader))
            changes.push_back({Kind::Spill, after, value, gain / (cost + least)});
      }
    }
  }

  const RedoPlanner::Plan &planDrop(int value, int before, double gain, bool isBold) {
    return planner.plan({value, before, price, gain, flopLimit - extraFlops(), isBold});
  }

  bool carryOut(const RedoPlanner::Plan &plan, int before) {
    for (const RedoPlanner::Derivation &derivation : plan.derivations)
      if (!timeline.contains(derivation.before) ||
          !editor.redo({&derivation.node, 1}, derivation.before))
        return false;
    if (plan.nodes.empty() || !timeline.contains(before) || !editor.redo(plan.nodes, before))
      return false;
    for (int step : plan.takenOver)
      if (timeline.contains(step))
        editor.removeWithUnread(step);
    return true;
  }

  bool restore(int step) {
    if (!editor.isRepeat(step))
      return false;
    editor.removeWithUnread(step);
    return true;
  }

  bool keepIfBetter(auto edit) {
    size_t mark = timeline.mark();
    double wanted = objective() - price * negligible * timeline.temperature();
    if (edit() && isWithinLimits() && objective() < wanted)
      return true;
    timeline.undoTo(mark);
    return false;
  }

  bool attempt(const Change &change) {
    int step = change.step;
    if (change.kind == Kind::Hoist)
      return keepIfBetter([&] { return editor.move(step, editor.earliestPlace(step)); });
    if (change.kind == Kind::Restore)
      return keepIfBetter([&] { return restore(step); });

    size_t index = timeline.eventIndex(change.value, step) + 1;
    if (!timeline.isReadFrom(change.value, index))
      return false;
    int reader = timeline.events(change.value)[index].step;
    if (change.kind == Kind::Spill)
      return keepIfBetter([&] { return editor.spill(change.value, reader); });
    double gain = holding(change.value, step, reader);
    for (bool isBold : {true, false}) {
      const RedoPlanner::Plan &plan = planDrop(change.value, reader, gain, isBold);
      if (!plan.nodes.empty() && keepIfBetter([&] { return carryOut(plan, reader); }))
        return true;
      if (plan.takenOver.empty() && plan.derivations.empty())
        break;
    }
    return false;
  }

  size_t randomBelow(size_t bound) { return random() % bound; }

  /// A step in [first, last].
  int randomStep(int first, int last) {
    int chosen = first;
    for (size_t seen = 1; first != last; chosen = randomBelow(++seen) == 0 ? first : chosen)
      first = timeline.next(first);
    timeline.work += timeline.size() / 2;
    return chosen;
  }

  /// Makes one change, good or bad.
  bool disturb() {
    int step = randomStep(timeline.next(Timeline::end), timeline.previous(Timeline::end));
    const Dataflow::Node &node = editor.nodeAt(step);
    size_t kind = randomBelow(3);
    if (kind == 0 && editor.isRepeat(step))
      return restore(step);
    if (kind == 1 && node.freedom == Dataflow::Freedom::Redoable)
      return editor.move(step, randomStep(editor.earliestPlace(step), editor.latestPlace(step)));
    if (node.inputs.empty())
      return false;
    int value = node.inputs[randomBelow(node.inputs.size())];
    if (flow.bytes[value] == 0)
      return false;
    int after = timeline.events(value)[timeline.eventIndex(value, step) - 1].step;
    int before = randomBelow(2) == 0 ? step : randomStep(timeline.next(after), step);
    return carryOut(planDrop(value, before, std::numeric_limits<double>::infinity(),
                             /*isBold=*/randomBelow(2) == 0),
                    before);
  }

  void explore() {
    constexpr size_t priceLevels = 9;
    constexpr size_t maxDisturbances = 4;
    const Schedule &start = found[randomBelow(found.size())];
    size_t tier = tierOf(start.extraFlops);
    flopLimit = flopLimits[tier + randomBelow(flopLimits.size() - tier)];
    timeline.reset(start.order);
    price = priceOfPeak(highestPrice) / static_cast<double>(1 << randomBelow(priceLevels));
    for (size_t count = 1 + randomBelow(maxDisturbances); count > 0; --count) {
      timeline.refresh(blunt);
      if (!disturb() || !isWithinLimits())
        timeline.undoTo(0);
      note();
    }
    settle(randomBelow(2) == 0 ? blunt : sharp);
  }

  const Dataflow &flow;
  std::span<const int64_t> flopLimits;
  double highestPrice;
  ScheduleEditor editor;
  Timeline &timeline;
  RedoPlanner planner;
  int64_t baseCost, baseFlops;

  double price = 0;
  int64_t flopLimit = 0;
  std::vector<Schedule> found;
  std::vector<Change> changes;
  std::vector<double> charges;
  std::mt19937 random;
};

} // namespace

std::vector<Schedule> searchSchedules(const Dataflow &flow, std::span<const int64_t> flopLimits,
                                      double highestPrice) {
  return Search(flow, flopLimits, highestPrice).run();
}

} // namespace berth::solvers
