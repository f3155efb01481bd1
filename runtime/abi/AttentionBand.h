// The keys that attention lets a query see by their positions alone.

#pragma once

#include <compare>
#include <cstdint>

namespace berth::runtime {

/// Query i sees keys i - before to i + after. Neither is negative.
struct AttentionBand {
  static constexpr int64_t unbounded = int64_t{1} << 60;

  int64_t before = unbounded;
  int64_t after = unbounded;

  auto operator<=>(const AttentionBand &) const = default;

  int64_t firstKey(int64_t query) const { return query > before ? query - before : 0; }
  /// One past the last, of that many `keys`.
  int64_t endKey(int64_t query, int64_t keys) const { return lesser(query + after + 1, keys); }
  /// The most keys that a run of `queries` sees.
  int64_t width(int64_t queries, int64_t keys) const {
    return lesser(queries + before + after, keys);
  }

  /// The longest run of `queries` for which a GPU computes every score that one of them sees. The
  /// corners of that rectangle are work in vain.
  int64_t longestRun(int64_t queries) const {
    if (*this == AttentionBand())
      return queries;
    int64_t length = lesser(queries, before + after) / 8;
    return lesser(queries, length > 256 ? length : 256);
  }

private:
  static int64_t lesser(int64_t x, int64_t y) { return x < y ? x : y; }
};

} // namespace berth::runtime
