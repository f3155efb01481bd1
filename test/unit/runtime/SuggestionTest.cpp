// Which name is suggested for one that is unknown.

#include "runtime/Spelling.h"

#include <gtest/gtest.h>

namespace {

std::string suggest(std::string_view word) {
  berth::runtime::Suggestion suggestion(word);
  for (const char *name : {"w", "train.tokens", "head.weight_scale", "head.weight", "--optimizer"})
    suggestion.consider(name);
  return suggestion.text();
}

TEST(Suggestion, ForgivesTwoSlipsAndAnyCase) {
  EXPECT_EQ(suggest("haed.wieght"), "; did you mean 'head.weight'?");
  EXPECT_EQ(suggest("TRAIN_token"), "; did you mean 'train.tokens'?");
  EXPECT_EQ(suggest("haed.wieghts"), "");
}

TEST(Suggestion, CompletesAStartOrAnEnd) {
  EXPECT_EQ(suggest("--opt"), "; did you mean '--optimizer'?");
  EXPECT_EQ(suggest("tokens"), "; did you mean 'train.tokens'?");
  EXPECT_EQ(suggest("okens"), "");
}

TEST(Suggestion, PrefersASlipToACompletion) {
  EXPECT_EQ(suggest("head.weigh"), "; did you mean 'head.weight'?");
}

TEST(Suggestion, DoesNotReplaceAWholeWord) {
  EXPECT_EQ(suggest("v"), "");
  EXPECT_EQ(suggest(""), "");
}

} // namespace
