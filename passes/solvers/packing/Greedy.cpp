// Each trial takes the buffers in one order and puts each in a gap left by those before it, as in
// Pisarchyk and Lee, "Efficient Memory Management for Deep Neural Net Inference" (2020). No trial
// backtracks, so a tighter packing can be missed.

#include "passes/solvers/packing/Greedy.h"

#include <array>
#include <bit>
#include <tuple>

namespace berth::solvers::packing {
namespace {

/// Reading and sorting a range takes about as long as this many visits in the exact search.
constexpr int64_t workPerRange = 16;

/// The bytes [begin, end).
struct Range {
  int64_t begin, end;
};

/// Sorted ranges, with those that touch merged. A tight packing leaves few of them.
using RangeSet = std::vector<Range>;

void insert(RangeSet &set, Range range) {
  auto first = std::ranges::lower_bound(set, range.begin, {}, &Range::end);
  auto last = std::ranges::upper_bound(set, range.end, {}, &Range::begin);
  if (first == last) {
    set.insert(first, range);
    return;
  }
  *first = {std::min(range.begin, first->begin), std::max(range.end, (last - 1)->end)};
  set.erase(first + 1, last);
}

/// A segment tree over sections. Node 1 is the root, node n has the children 2n and 2n + 1, and
/// the leaves, a power of two of them, come last.
struct TimeTree {
  size_t leaves;

  /// Visits the fewest nodes that tile a life.
  void forEachTile(Span life, auto visit) const {
    for (size_t l = leaves + life.first, r = leaves + life.last; l < r; l /= 2, r /= 2) {
      if (l % 2 == 1)
        visit(l++);
      if (r % 2 == 1)
        visit(--r);
    }
  }

  /// Visits the nodes above the first and last section, which include all those above a tile.
  void forEachAncestor(Span life, auto visit) const {
    size_t l = (leaves + life.first) / 2;
    for (size_t r = (leaves + life.last - 1) / 2; l > 0; l /= 2, r /= 2) {
      visit(l);
      if (r != l)
        visit(r);
    }
  }
};

/// Which bytes are taken when. A query reads a logarithmic number of merged sets, however many
/// buffers are live: thousands of saved activations lying side by side count as one range.
class Occupancy {
public:
  explicit Occupancy(TimeTree tree) : tree(tree), always(2 * tree.leaves), ever(2 * tree.leaves) {}

  void take(const Buffer &buffer, int64_t offset) {
    Range range{offset, offset + buffer.size};
    tree.forEachTile(buffer.life, [&](size_t node) {
      insert(always[node], range);
      insert(ever[node], range);
    });
    tree.forEachAncestor(buffer.life, [&](size_t node) { insert(ever[node], range); });
  }

  /// The ranges taken at some time in the buffer's life, sorted by their start. They may overlap.
  /// Without `withGaps`, each set counts as full up to its top.
  std::span<const Range> takenDuring(const Buffer &buffer, bool withGaps) {
    found.clear();
    auto add = [&](const RangeSet &set) {
      if (withGaps)
        found.insert(found.end(), set.begin(), set.end());
      else if (!set.empty())
        found.push_back({0, set.back().end});
    };
    tree.forEachTile(buffer.life, [&](size_t node) { add(ever[node]); });
    tree.forEachAncestor(buffer.life, [&](size_t node) { add(always[node]); });
    std::ranges::sort(found, {}, &Range::begin);
    return found;
  }

private:
  TimeTree tree;
  /// For each node, the bytes of the buffers that it is a tile of.
  std::vector<RangeSet> always;
  /// For each node, the bytes of the buffers with a tile at or below it.
  std::vector<RangeSet> ever;
  std::vector<Range> found;
};

enum class Fit : uint8_t { Tightest, Lowest };

/// The offset of a gap that holds `size` bytes, or else the top of what is taken.
int64_t findGap(std::span<const Range> taken, int64_t size, Fit fit) {
  int64_t top = 0;
  std::optional<Range> best;
  for (Range range : taken) {
    int64_t gap = range.begin - top;
    if (gap >= size && (!best || gap < best->end - best->begin)) {
      best = {top, range.begin};
      if (fit == Fit::Lowest || gap == size)
        break;
    }
    top = std::max(top, range.end);
  }
  return best ? best->begin : top;
}

/// What an order may ask about a buffer.
struct Traits {
  int64_t size, length;
  /// The most bytes live at any time in its life.
  int64_t pressure;
};

/// The greater a buffer's priority, the sooner it is placed.
using Priority = std::array<int64_t, 3>;

struct Order {
  Fit fit;
  Priority (*priority)(const Traits &);
};

constexpr std::array<Order, 4> orders = {{
    {Fit::Tightest, [](const Traits &b) { return Priority{b.pressure, b.length, b.size}; }},
    {Fit::Tightest, [](const Traits &b) { return Priority{b.size, b.length, 0}; }},
    {Fit::Lowest, [](const Traits &b) { return Priority{b.pressure, b.size, b.length}; }},
    {Fit::Tightest, [](const Traits &b) { return Priority{b.length, b.size, 0}; }},
}};

/// The numbers of the buffers, each with its priority, in the order in which they are placed.
std::vector<std::pair<Priority, size_t>> rank(const Problem &problem, TimeTree tree,
                                              const Order &order) {
  std::vector<int64_t> peaks(2 * tree.leaves);
  std::ranges::copy(problem.loads, peaks.data() + tree.leaves);
  for (size_t node = tree.leaves - 1; node > 0; --node)
    peaks[node] = std::max(peaks[2 * node], peaks[2 * node + 1]);

  std::vector<std::pair<Priority, size_t>> ranked;
  for (auto [life, size] : problem.buffers) {
    int64_t pressure = 0;
    tree.forEachTile(life, [&](size_t node) { pressure = std::max(pressure, peaks[node]); });
    ranked.emplace_back(order.priority({size, life.length(), pressure}), ranked.size());
  }
  std::ranges::sort(ranked, [](const auto &a, const auto &b) {
    return std::tie(b.first, a.second) < std::tie(a.first, b.second);
  });
  return ranked;
}

/// Replaces `best` if this order does better.
void tryOrder(const Problem &problem, std::span<const std::optional<int64_t>> fixed,
              const Order &order, Placement &best, int64_t &workLeft) {
  TimeTree tree{std::bit_ceil(problem.loads.size() + 1)};
  Occupancy occupancy(tree);
  Placement placement = {std::vector<int64_t>(problem.buffers.size()), 0};
  auto place = [&](size_t number, int64_t offset) {
    placement.offsets[number] = offset;
    placement.height = std::max(placement.height, offset + problem.buffers[number].size);
    occupancy.take(problem.buffers[number], offset);
  };
  for (size_t number = 0; number < fixed.size(); ++number)
    if (fixed[number])
      place(number, *fixed[number]);
  for (const auto &[priority, number] : rank(problem, tree, order)) {
    if (!fixed.empty() && fixed[number])
      continue;
    const Buffer &buffer = problem.buffers[number];
    std::span<const Range> taken = occupancy.takenDuring(buffer, /*withGaps=*/workLeft > 0);
    workLeft -= workPerRange * std::ssize(taken);
    place(number, findGap(taken, buffer.size, order.fit));
    if (placement.height >= best.height)
      return;
  }
  best = std::move(placement);
}

} // namespace

Placement placeGreedily(const Problem &problem, int64_t goal, int64_t work,
                        std::span<const std::optional<int64_t>> fixed) {
  Placement best = {{}, INT64_MAX};
  for (const Order &order : orders) {
    tryOrder(problem, fixed, order, best, work);
    if (best.height <= goal || work <= 0)
      break;
  }
  return best;
}

} // namespace berth::solvers::packing
