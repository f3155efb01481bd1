// Suggestion: the name that a user most likely meant.

#include "runtime/Spelling.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

namespace berth::runtime {
namespace {

bool isSame(unsigned char a, unsigned char b) { return std::tolower(a) == std::tolower(b); }

/// Damerau's distance, in its restricted form: a swap of neighbours is one slip. Case is none.
size_t slipsBetween(std::string_view a, std::string_view b) {
  std::vector<size_t> before(b.size() + 1);
  std::vector<size_t> last(before.size());
  std::vector<size_t> row(before.size());
  std::iota(row.begin(), row.end(), size_t{0});
  for (size_t i = 1; i <= a.size(); ++i) {
    before.swap(last);
    last.swap(row);
    row[0] = i;
    for (size_t j = 1; j <= b.size(); ++j) {
      size_t replaced = last[j - 1] + (isSame(a[i - 1], b[j - 1]) ? 0 : 1);
      row[j] = std::min({replaced, last[j] + 1, row[j - 1] + 1});
      if (i > 1 && j > 1 && isSame(a[i - 1], b[j - 2]) && isSame(a[i - 2], b[j - 1]))
        row[j] = std::min(row[j], before[j - 2] + 1);
    }
  }
  return row.back();
}

bool isPartOf(std::string_view word, std::string_view candidate) {
  constexpr size_t shortestStart = 4;
  if (word.size() >= candidate.size())
    return false;
  return (word.size() >= shortestStart && candidate.starts_with(word)) ||
         (candidate.ends_with(word) && candidate[candidate.size() - word.size() - 1] == '.');
}

} // namespace

void Suggestion::consider(std::string_view candidate) {
  constexpr size_t mostSlips = 2;
  size_t found = isPartOf(word, candidate) ? mostSlips + 1 : far;
  if (word.size() <= candidate.size() + mostSlips && candidate.size() <= word.size() + mostSlips) {
    size_t slips = slipsBetween(word, candidate);
    if (slips <= mostSlips && 2 * slips < word.size())
      found = slips;
  }
  if (found < distance) {
    nearest = candidate;
    distance = found;
  }
}

std::string Suggestion::text() const {
  return distance < far ? "; did you mean '" + std::string(nearest) + "'?" : "";
}

} // namespace berth::runtime
