// ScheduleEditor: the changes to a timeline that leave a schedule able to run.
//
// A change that returns false may be half made: the caller undoes it, as it does a bad one.

#pragma once

#include "passes/solvers/Timeline.h"

namespace berth::solvers {

class ScheduleEditor {
public:
  explicit ScheduleEditor(const Dataflow &flow);

  const Dataflow::Node &nodeAt(int step) const { return flow.nodes[timeline.nodeOf(step)]; }
  /// The last node that computes a value; negative if there is none.
  int computerOf(int value) const { return producers[value]; }
  /// The node that would make it again before a step: its reload, if it has been stored by then.
  int producerOf(int value, int before) const {
    return isStored(value, before) ? spillOf(value)->reload : producers[value];
  }
  /// Null if the value cannot be spilled.
  const Dataflow::Spill *spillOf(int value) const { return spills[value]; }
  bool isStored(int value, int before) const;
  bool mayRedo(int node, int before) const;

  /// The step that made the copy of `value` that `step` would read, or `Timeline::end`.
  int makerBefore(int value, int step) const;
  /// The next step from `step` on that makes `value`, or `Timeline::end`.
  int makerFrom(int value, int step) const;
  /// Whether an earlier step makes the same values.
  bool isRepeat(int step) const;

  /// The step before which `step` could run, and still free all that it frees now.
  int earliestPlace(int step) const;
  /// The first step that reads an output of `step` or destroys an input, or `Timeline::end`.
  int latestPlace(int step) const;
  /// `before` must lie between those two.
  bool move(int step, int before);

  /// Runs `nodes`, which are in falling order, again before a step. Updates of what they read are
  /// put off until after them, and steps whose outputs go unread as a result are removed.
  bool redo(std::span<const int> nodes, int before);
  /// Lets a value wait elsewhere until a step, and stores it first if need be.
  bool spill(int value, int before);
  /// Removes a repeat, and the steps that ran only for it. Its readers take the earlier copies.
  void removeWithUnread(int step);

  const Dataflow &flow;
  Timeline timeline;

private:
  bool isUnread(int step) const;
  bool delayDestroyers(int reader, int before);
  int stepOfDestroyer(int value) const;

  std::vector<int> producers, destroyers;
  std::vector<const Dataflow::Spill *> spills;
  std::vector<int> pending, added;
};

} // namespace berth::solvers
