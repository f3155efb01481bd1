// Depth-first search over skylines: a buffer goes on a valley's floor, or else is banned from it,
// and a valley with nothing left to take is raised.
//
// Four ideas come from Moffitt, "MiniMalloc: A Lightweight Memory Allocator for Hardware-
// Accelerated Machine Learning" (ASPLOS 2023): only canonical packings are built, in which each
// buffer rests on another; each section bounds what may be wasted in it; a gap that a buffer could
// fill is dominated; and parts that share no buffer are solved apart.
//
// Beyond those, a failure names the sections that cause it, and the search jumps back over every
// move elsewhere. Sections that fail often are decided sooner, and a search that stalls takes back
// its recent moves and goes on in another order. Given enough work it is complete; the time that
// takes can be exponential.

#include "passes/solvers/packing/Search.h"

#include "passes/solvers/packing/Restarts.h"
#include "passes/solvers/packing/Skyline.h"

#include <limits>
#include <random>
#include <tuple>

namespace berth::solvers::packing {
namespace {

using Move = Skyline::Move;

/// Sections whose buffers cannot all be placed any more, whatever happens in the others.
using Conflict = std::optional<Span>;

/// How many valleys, from the earliest on, compete for the next move. Few, so that moves that
/// follow each other are related, and a jump back loses little.
constexpr size_t maxRivals = 16;
constexpr int32_t farthestRival = 128;
/// What a move costs beside its visits.
constexpr int64_t workPerMove = 32;

class Search {
public:
  Search(const Problem &problem, int64_t capacity)
      : buffers(problem.buffers), loads(problem.loads), capacity(capacity),
        skyline(problem, capacity), blame(loads.size(), 1), tallies(loads.size() + 1) {
    weighSections();
  }

  SearchResult run(int64_t work) {
    size_t added = 0;
    Conflict conflict = addValleys({0, static_cast<int32_t>(loads.size())}, 0, added);
    while (skyline.work < work) {
      if (conflict && steps.empty())
        return {std::nullopt, true, skyline.work};
      if (!conflict && valleys.empty())
        return {skyline.placement(), false, skyline.work};
      if (conflict)
        conflict = stepBack(*conflict);
      else if (restarts.isDue(skyline.placedCount()))
        restart();
      else
        conflict = stepForward();
    }
    return {std::nullopt, false, skyline.work};
  }

private:
  struct Valley {
    Span span;
    /// The section to cover next, unless no buffer may go on the floor.
    std::optional<int32_t> section;
    /// The less, the more urgent; 0 where there is no choice.
    float freedom = 0;
  };

  struct Step {
    Move move;
    /// The valley that it replaced, its place in `valleys`, and how many took that place.
    Valley valley;
    size_t slot, added;
    /// For a ban, the conflict that placing the buffer led to.
    Span reason;
  };

  /// Of the unplaced buffers within a valley: their bytes, and how many may go on its floor.
  struct Tally {
    int64_t bytes = 0;
    int64_t allowed = 0;
  };

  /// Finds the valley's most urgent section, unless it is a dead end.
  std::optional<Valley> survey(Span span) {
    // Tallies are kept as differences from the section before.
    std::fill(tallies.begin() + span.first, tallies.begin() + span.last + 1, Tally());
    int64_t smallest = Skyline::endless, smallestAllowed = Skyline::endless;
    skyline.forEachInside(span, span.last, [&](int32_t, const Buffer &buffer, bool isAllowed) {
      tallies[buffer.life.first].bytes += buffer.size;
      tallies[buffer.life.last].bytes -= buffer.size;
      smallest = std::min(smallest, buffer.size);
      if (isAllowed) {
        ++tallies[buffer.life.first].allowed;
        --tallies[buffer.life.last].allowed;
        smallestAllowed = std::min(smallestAllowed, buffer.size);
      }
    });
    skyline.work += span.length();

    int64_t wall = skyline.lowerWall(span);
    int64_t depth = wall - skyline.floor(span.first);
    // The valley would be raised past a buffer that fits in it, and that has failed there.
    if (smallestAllowed == Skyline::endless && smallest <= depth)
      return std::nullopt;

    int64_t leastWaste = std::min(smallestAllowed, depth);
    Valley valley = {span, std::nullopt};
    Tally tally;
    for (int32_t section = span.first; section < span.last; ++section) {
      tally.bytes += tallies[section].bytes;
      tally.allowed += tallies[section].allowed;
      int64_t slack = skyline.slack(section);
      int64_t choices = tally.allowed + (slack >= leastWaste ? 1 : 0);
      // Below the wall, what the buffers within the valley cannot fill is wasted.
      if (choices == 0 || (wall != Skyline::endless && tally.bytes + slack < depth)) {
        blame[section] += 1;
        return std::nullopt;
      }
      if (tally.allowed == 0)
        continue;
      float freedom = freedomOf(section, choices);
      if (!valley.section || freedom < valley.freedom)
        valley = {span, section, freedom};
    }
    return valley;
  }

  /// The hundredth keeps sections without slack comparable to the others.
  int64_t roomWith(int64_t slack) const { return slack + capacity / 100 + 1; }

  float freedomOf(int32_t section, int64_t choices) const {
    if (choices == 1)
      return 0;
    auto room = static_cast<float>(roomWith(skyline.slack(section)));
    return room * static_cast<float>(choices) / blame[section];
  }

  Conflict addValleys(Span changed, size_t slot, size_t &added) {
    skyline.findValleys(changed, found);
    for (Span span : found) {
      std::optional<Valley> valley = survey(span);
      if (!valley)
        return skyline.withWalls(span);
      valleys.insert(valleyAt(slot + added++), *valley);
    }
    return std::nullopt;
  }

  std::vector<Valley>::iterator valleyAt(size_t slot) {
    return valleys.begin() + static_cast<ptrdiff_t>(slot);
  }

  Conflict make(Move::Kind kind, size_t slot, int32_t buffer, Span reason = {}) {
    Valley valley = valleys[slot];
    valleys.erase(valleyAt(slot));
    skyline.work += workPerMove;
    steps.push_back({skyline.make(kind, valley.span, buffer), valley, slot, 0, reason});
    return addValleys(valley.span, slot, steps.back().added);
  }

  Step undo() {
    Step step = steps.back();
    steps.pop_back();
    skyline.undo(step.move);
    valleys.insert(valleys.erase(valleyAt(step.slot), valleyAt(step.slot + step.added)),
                   step.valley);
    return step;
  }

  bool areRivals(Span earlier, Span later) const {
    if (later.first - earlier.last > farthestRival)
      return false;
    for (int32_t section = earlier.last; section <= later.first; ++section)
      if (!skyline.isJoinedToPrevious(section))
        return false;
    return true;
  }

  /// In the earliest part of the problem: a valley without a choice, or else the lowest.
  size_t chooseValley() const {
    size_t best = valleys.size() - 1;
    for (size_t rank = 2; rank <= std::min(valleys.size(), maxRivals); ++rank) {
      size_t slot = valleys.size() - rank;
      if (valleys[best].freedom == 0 || !areRivals(valleys[slot + 1].span, valleys[slot].span))
        break;
      if (valleys[slot].freedom == 0 ||
          skyline.floor(valleys[slot].span.first) < skyline.floor(valleys[best].span.first))
        best = slot;
    }
    return best;
  }

  /// A buffer that lives throughout its part of the problem loses nothing by going first.
  bool isForced(Span valley, const Buffer &buffer) const {
    return buffer.life == valley && skyline.lowerWall(valley) == Skyline::endless;
  }

  /// Only where sections are tight, or fail, does it matter which buffer lies under which.
  void weighSections() {
    weightsBefore.assign(1, 0);
    for (size_t section = 0; section < loads.size(); ++section) {
      double tightness = static_cast<double>(roomWith(0)) /
                         static_cast<double>(roomWith(capacity - loads[section]));
      weightsBefore.push_back(weightsBefore.back() + tightness * tightness * blame[section]);
    }
    skyline.work += std::ssize(loads);
  }

  /// The weight of a buffer's life and, after every other restart, its size. Chance only breaks
  /// ties at first; after a restart it changes the result by up to 40%.
  double appealOf(const Buffer &buffer) {
    double appeal = weightsBefore[buffer.life.last] - weightsBefore[buffer.life.first];
    if (restarts.count() % 2 == 1)
      appeal *= static_cast<double>(buffer.size);
    return appeal * ((restarts.count() == 0 ? 1e9 : 2500) + static_cast<double>(random() % 1000));
  }

  int32_t chooseBuffer(Span valley, int32_t section) {
    int32_t best = 0;
    double bestAppeal = 0;
    skyline.forEachInside(valley, section + 1, [&](int32_t number, const Buffer &b, bool allowed) {
      if (!allowed || b.life.last <= section)
        return;
      double appeal = isForced(valley, b) ? std::numeric_limits<double>::max() : appealOf(b);
      if (appeal >= bestAppeal)
        std::tie(best, bestAppeal) = std::pair(number, appeal);
    });
    return best;
  }

  Conflict stepForward() {
    size_t slot = chooseValley();
    const Valley &valley = valleys[slot];
    if (!valley.section)
      return make(Move::Raise, slot, 0);
    return make(Move::Place, slot, chooseBuffer(valley.span, *valley.section));
  }

  /// Undoes a move, and tries its alternative if that could matter. A move without an alternative
  /// passes the conflict on, widened by the sections that left it none.
  Conflict stepBack(Span conflict) {
    Step step = undo();
    Span valley = step.valley.span;
    if (step.move.kind == Move::Raise)
      return conflict.meets(valley) ? conflict.joined(skyline.withWalls(valley)) : conflict;
    const Buffer &buffer = buffers[step.move.buffer];
    if (!conflict.meets(buffer.life))
      return conflict;
    if (step.move.kind == Move::Ban)
      return conflict.joined(step.reason);
    if (isForced(valley, buffer))
      return conflict.joined(valley);
    restarts.noteFailure();
    return make(Move::Ban, step.slot, step.move.buffer, conflict);
  }

  void restart() {
    for (size_t moves = restarts.begin(); moves > 0 && !steps.empty(); --moves)
      undo();
    weighSections();
    for (Valley &valley : std::span(valleys).last(std::min(valleys.size(), maxRivals)))
      valley = survey(valley.span).value_or(valley);
  }

  std::span<const Buffer> buffers;
  std::span<const int64_t> loads;
  int64_t capacity;
  Skyline skyline;
  /// Every valley, the earliest last.
  std::vector<Valley> valleys;
  std::vector<Step> steps;
  /// For each section, one more than the dead ends found there.
  std::vector<float> blame;
  /// For each section, the summed weights of those before it.
  std::vector<double> weightsBefore;
  std::vector<Tally> tallies;
  std::vector<Span> found;

  std::minstd_rand random;
  Restarts restarts;
};

} // namespace

SearchResult search(const Problem &problem, int64_t capacity, int64_t work) {
  return Search(problem, capacity).run(work);
}

} // namespace berth::solvers::packing
