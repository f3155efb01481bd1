// Timeline: a schedule that can be edited, and that knows its peak after each edit.
//
// Besides the peak it keeps a soft peak, t * log(sum of exp(bytes / t)) over all steps. That also
// falls when only one of several equal peaks does, which gives a search a slope to follow.

#pragma once

#include "passes/solvers/Dataflow.h"
#include "passes/solvers/GapBuffer.h"

#include <algorithm>
#include <cstddef>
#include <span>

namespace berth::solvers {

class Timeline {
public:
  /// Stands before the first step and after the last.
  static constexpr int end = 0;

  /// A step that makes or reads a value.
  struct Event {
    int step;
    bool makes;
  };

  /// Starts with each node that must run, in order.
  explicit Timeline(const Dataflow &flow);

  void reset(std::span<const int> order);
  std::vector<int> order() const;

  /// Sets t to the peak over `sharpness`, and works out the shares anew. Forgets past edits.
  void refresh(double sharpness);

  /// Returns the new step. Whether the schedule can still run is the caller's concern.
  int insert(int node, int before);
  void remove(int step);
  size_t mark() const { return journal.size(); }
  void undoTo(size_t mark);

  int64_t peak() { return total().peak; }
  double softPeak();
  int64_t cost() const { return totalCost; }
  int64_t flops() const { return totalFlops; }
  int64_t size() const { return stepCount; }
  double temperature() const { return softness; }

  /// How much a byte held between two steps adds to the soft peak, as of the last refresh.
  double share(int after, int before) const {
    return std::max(0.0, shareBefore[steps[before].slot] - shareBefore[steps[after].slot + 1]);
  }

  int next(int step) const { return steps[step].next; }
  int previous(int step) const { return steps[step].previous; }
  int nodeOf(int step) const { return steps[step].node; }
  bool contains(int step) const { return steps[step].placed; }
  bool precedes(int a, int b) const { return steps[a].time() < steps[b].time(); }
  /// `end` if there is none.
  int lastFixedBefore(int step) const;
  /// More than the number of any step.
  size_t stepLimit() const { return steps.size(); }
  /// How many more bytes are held after a step than before it.
  int64_t growth(int step) {
    total();
    return steps[step].span.growth;
  }

  auto events(int value) const { return eventsOf[value].view(); }
  /// The position, among a value's events, of the first that is not before `step`.
  size_t eventIndex(int value, int step) const;
  /// The steps among them that make it. A few values have thousands of readers between two.
  std::span<const int> makers(int value) const { return makersOf[value]; }
  /// The same as `eventIndex`, among those.
  size_t makerIndex(int value, int step) const;
  /// Whether the value is read at or after this position, before it is made again.
  bool isReadFrom(int value, size_t index) const {
    return index < eventsOf[value].size() && !eventsOf[value][index].makes;
  }

  /// Counts the small operations done so far, to bound searches without a clock.
  mutable int64_t work = 0;

private:
  /// Memory over a run of steps, relative to what is held before it.
  struct Span {
    int64_t growth = 0;
    int64_t peak = 0;
    /// exp(growth / t), and the sum of exp(bytes / t).
    double factor = 1;
    double weight = 0;

    Span then(const Span &later) const {
      return {growth + later.growth, std::max(peak, growth + later.peak), factor * later.factor,
              weight + factor * later.weight};
    }
  };

  /// A refresh gives each step a slot, which is a leaf of the tree. New steps share the slot of
  /// their successor, and are ordered in it by rank.
  struct Step {
    int node = -1;
    int previous = end, next = end;
    int slot = 0;
    uint32_t rank = 0;
    bool placed = false, stale = false;
    Span span = {};

    int64_t time() const { return int64_t{slot} << 32 | rank; }
  };

  void link(int step);
  void unlink(int step);
  void rank(int step);
  void invalidate(int step);
  void measure(int step);
  void weigh(Span &span) const;
  void updateSlot(int slot);
  const Span &total();

  const Dataflow &flow;
  std::vector<Step> steps;
  std::vector<GapBuffer<Event>> eventsOf;
  std::vector<std::vector<int>> makersOf;
  std::vector<int> fixedSteps;
  /// The steps that have been inserted or removed, in order.
  std::vector<int> journal;
  int64_t totalCost = 0, totalFlops = 0, stepCount = 0;

  /// A segment tree, with the root at 1 and the slots in its second half.
  std::vector<Span> tree;
  std::vector<int> firstInSlot;
  std::vector<double> shareBefore;
  double softness = 1;
  std::vector<int> staleSteps, staleSlots, replaced;
};

} // namespace berth::solvers
