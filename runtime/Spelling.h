// Suggestion: the name that a user most likely meant.

#pragma once

#include <string>
#include <string_view>

namespace berth::runtime {

class Suggestion {
public:
  /// `word`, like each candidate, must outlive the suggestion.
  explicit Suggestion(std::string_view word) : word(word) {}

  /// A candidate is near if few slips of the hand turn it into the word, or if the word is its
  /// start or its last parts between dots. The first of the nearest is kept.
  void consider(std::string_view candidate);

  /// Empty if no candidate was near.
  std::string_view name() const { return nearest; }

  /// "; did you mean 'train.tokens'?", or nothing.
  std::string text() const;

private:
  static constexpr size_t far = 4;

  std::string_view word;
  std::string_view nearest;
  size_t distance = far;
};

} // namespace berth::runtime
