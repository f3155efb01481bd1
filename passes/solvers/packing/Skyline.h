// Skyline: a packing that is being built from offset 0 upwards, and can be taken down again.
//
// Each section has a floor, below which every byte is used or given up. A valley is a run of
// sections with one floor, between higher ones. Where no unplaced buffer joins two sections, they
// do not count as neighbours: the problem has fallen apart there.

#pragma once

#include "passes/solvers/packing/Problem.h"

namespace berth::solvers::packing {

class Skyline {
public:
  /// The height of a wall that nothing crosses.
  static constexpr int64_t endless = 2 * maxPackedBytes;

  /// One step, with all that is needed to undo it.
  struct Move {
    enum Kind : uint8_t {
      Place, ///< Puts the buffer on the valley's floor.
      Ban,   ///< Keeps the buffer off that floor.
      Raise, ///< Gives up the valley's bytes, as far as its lower wall.
    };
    Kind kind;
    Span valley;
    int32_t buffer;
    int64_t floor;
    size_t bansBefore;
  };

  Skyline(const Problem &problem, int64_t capacity);

  Move make(Move::Kind kind, Span valley, int32_t buffer);
  /// Moves are undone last first.
  void undo(const Move &move);

  int64_t floor(int32_t section) const { return floors[section]; }
  /// The bytes that the section can still give up.
  int64_t slack(int32_t section) const { return slacks[section]; }
  bool isJoinedToPrevious(int32_t section) const { return crossings[section] > 0; }
  int64_t lowerWall(Span valley) const;
  Span withWalls(Span valley) const;

  /// The valleys that a move in `changed` has left or made, last first.
  void findValleys(Span changed, std::vector<Span> &valleys);

  /// Visits the unplaced buffers that lie within `valley` and start before the section `end`, and
  /// says of each whether it may go on the floor.
  void forEachInside(Span valley, int32_t end, auto visit) {
    int64_t height = floors[valley.first];
    work += starts[end] - starts[valley.first];
    for (int32_t number = starts[valley.first]; number < starts[end]; ++number)
      if (offsets[number] == none && buffers[number].life.last <= valley.last)
        visit(number, buffers[number], bannedFrom[number] != height);
  }

  size_t placedCount() const { return placed; }
  /// Once every buffer is placed.
  Placement placement() const;

  /// Visits to buffers and sections so far.
  int64_t work = 0;

private:
  static constexpr int64_t none = -1;

  void ban(int32_t number, int64_t height);
  void forEachUnplacedWithLife(Span life, auto visit);
  void cover(Span life, int64_t floor, int32_t crossingsChange);
  void lift(Span valley, int64_t bytes);
  bool isLevelWithPrevious(int32_t section) const;

  std::span<const Buffer> buffers;
  int64_t capacity;
  /// For each section, the first buffer that starts there or later.
  std::vector<int32_t> starts;
  std::vector<int64_t> floors, slacks;
  /// For each section, the unplaced buffers that it shares with the one before.
  std::vector<int32_t> crossings;
  std::vector<int64_t> offsets;
  /// For each buffer, the one offset that it may not take. Floors only rise, so one is enough.
  std::vector<int64_t> bannedFrom;
  std::vector<std::pair<int32_t, int64_t>> earlierBans;
  size_t placed = 0;
};

} // namespace berth::solvers::packing
