#include "passes/solvers/packing/Skyline.h"

#include <numeric>

namespace berth::solvers::packing {

Skyline::Skyline(const Problem &problem, int64_t capacity)
    : buffers(problem.buffers), capacity(capacity), starts(problem.loads.size() + 1),
      floors(problem.loads.size()), crossings(problem.loads.size() + 1),
      offsets(buffers.size(), none), bannedFrom(buffers.size(), none) {
  for (int64_t load : problem.loads)
    slacks.push_back(capacity - load);
  for (const Buffer &buffer : buffers) {
    ++starts[buffer.life.first + 1];
    ++crossings[buffer.life.first + 1];
    --crossings[buffer.life.last];
  }
  std::partial_sum(starts.begin(), starts.end(), starts.begin());
  std::partial_sum(crossings.begin(), crossings.end(), crossings.begin());
}

int64_t Skyline::lowerWall(Span valley) const {
  return std::min(isJoinedToPrevious(valley.first) ? floors[valley.first - 1] : endless,
                  isJoinedToPrevious(valley.last) ? floors[valley.last] : endless);
}

Span Skyline::withWalls(Span valley) const {
  return {valley.first - (isJoinedToPrevious(valley.first) ? 1 : 0),
          valley.last + (isJoinedToPrevious(valley.last) ? 1 : 0)};
}

bool Skyline::isLevelWithPrevious(int32_t section) const {
  return isJoinedToPrevious(section) && floors[section - 1] == floors[section];
}

void Skyline::findValleys(Span changed, std::vector<Span> &valleys) {
  // A wall that has been caught up with may be part of a valley now.
  auto [first, last] = changed;
  if (isJoinedToPrevious(first) && floors[first - 1] <= floors[first])
    for (--first; isLevelWithPrevious(first);)
      --first;
  if (isJoinedToPrevious(last) && floors[last] <= floors[last - 1])
    for (++last; isLevelWithPrevious(last);)
      ++last;
  work += last - first;

  valleys.clear();
  while (last > first) {
    Span level = {last - 1, last};
    while (isLevelWithPrevious(level.first))
      --level.first;
    last = level.first;
    bool isFinished = floors[level.first] + slacks[level.first] == capacity;
    if (!isFinished && lowerWall(level) > floors[level.first])
      valleys.push_back(level);
  }
}

void Skyline::ban(int32_t number, int64_t height) {
  earlierBans.emplace_back(number, bannedFrom[number]);
  bannedFrom[number] = height;
}

void Skyline::forEachUnplacedWithLife(Span life, auto visit) {
  forEachInside(life, life.first + 1, [&](int32_t number, const Buffer &buffer, bool isAllowed) {
    if (buffer.life == life)
      visit(number, buffer, isAllowed);
  });
}

void Skyline::cover(Span life, int64_t floor, int32_t crossingsChange) {
  std::fill(floors.begin() + life.first, floors.begin() + life.last, floor);
  for (int32_t section = life.first + 1; section < life.last; ++section)
    crossings[section] += crossingsChange;
}

void Skyline::lift(Span valley, int64_t bytes) {
  for (int32_t section = valley.first; section < valley.last; ++section) {
    floors[section] += bytes;
    slacks[section] -= bytes;
  }
}

Skyline::Move Skyline::make(Move::Kind kind, Span valley, int32_t buffer) {
  int64_t floor = floors[valley.first];
  Move move = {kind, valley, buffer, floor, earlierBans.size()};
  if (kind == Move::Raise) {
    // What lies within the valley would rest on nothing there.
    int64_t wall = lowerWall(valley);
    forEachInside(valley, valley.last,
                  [&](int32_t number, const Buffer &, bool) { ban(number, wall); });
    lift(valley, wall - floor);
    return move;
  }

  // Buffers of one life can trade places if they are of one size, or if one lies on the other. So
  // what has failed for one of them has failed for the other.
  Buffer moved = buffers[buffer];
  forEachUnplacedWithLife(moved.life, [&](int32_t number, const Buffer &other, bool isAllowed) {
    if (kind == Move::Ban && other.size == moved.size)
      ban(number, floor);
    else if (kind == Move::Place && !isAllowed)
      ban(number, floor + moved.size);
  });
  if (kind == Move::Place) {
    offsets[buffer] = floor;
    ++placed;
    cover(moved.life, floor + moved.size, -1);
  }
  return move;
}

void Skyline::undo(const Move &move) {
  for (; earlierBans.size() > move.bansBefore; earlierBans.pop_back())
    bannedFrom[earlierBans.back().first] = earlierBans.back().second;
  if (move.kind == Move::Raise) {
    lift(move.valley, move.floor - floors[move.valley.first]);
  } else if (move.kind == Move::Place) {
    offsets[move.buffer] = none;
    --placed;
    cover(buffers[move.buffer].life, move.floor, +1);
  }
}

Placement Skyline::placement() const {
  Placement result = {offsets, 0};
  for (size_t number = 0; number < buffers.size(); ++number)
    result.height = std::max(result.height, offsets[number] + buffers[number].size);
  return result;
}

} // namespace berth::solvers::packing
