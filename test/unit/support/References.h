// The routines of runtime/abi/Routines.h as plain loops in double precision, for any target's
// tests.

#pragma once

#include "runtime/abi/AttentionDropout.h"
#include "runtime/abi/Routines.h"
#include "test/unit/support/HostTensor.h"

#include <gtest/gtest.h>

#include <cmath>

namespace berth::test {

using Exact = HostTensor<double>;

/// Every element within `tolerance` times the largest finite magnitude; infinities exactly.
template <typename T>
testing::AssertionResult matches(const HostTensor<T> &actual, const Exact &expected,
                                 double tolerance) {
  double largest = 0;
  for (double element : expected.storage)
    largest = std::isfinite(element) ? std::max(largest, std::abs(element)) : largest;
  testing::AssertionResult result = testing::AssertionSuccess();
  forEachPosition(expected.sizes, [&](const Shape &at) {
    auto found = static_cast<double>(actual[at]);
    if (result && found != expected[at] && !(std::abs(found - expected[at]) <= tolerance * largest))
      result = testing::AssertionFailure() << "element " << testing::PrintToString(at) << " is "
                                           << found << ", not " << expected[at];
  });
  return result;
}

inline Exact referenceMatmul(const runtime::Matmul &settings, const HostTensor<float> &lhs,
                             const HostTensor<float> &rhs, const HostTensor<float> &addend) {
  Shape sizes = lhs.sizes;
  sizes.back() = rhs.sizes.back();
  Exact out(sizes);
  forEachPosition(sizes, [&](const Shape &at) {
    Shape left = at;
    Shape right = at;
    double sum = 0;
    for (int64_t k = 0; k < lhs.sizes.back(); ++k) {
      left.back() = right[at.size() - 2] = k;
      sum += static_cast<double>(lhs[left]) * rhs[right];
    }
    out[at] = settings.alpha * sum + (addend ? addend[at] : 0);
  });
  return out;
}

/// A seed for each query if there is dropout, with the heads of a position side by side.
inline HostTensor<int64_t> dropoutSeeds(const runtime::Attention &settings, const Shape &sizes,
                                        std::mt19937 &random) {
  if (settings.dropout == 0)
    return {};
  HostTensor<int64_t> seeds(sizes, denseStrides(sizes, {0, 2, 1}));
  for (int64_t &seed : seeds.storage)
    seed = std::uniform_int_distribution<int64_t>(INT64_MIN)(random);
  return seeds;
}

struct Tags {
  HostTensor<int64_t> ofQueries, ofKeys;
};

/// A key is seen if it is of the query's run, and no later in it.
inline constexpr int64_t sameRunAndEarlier = 032;

/// The number of a run of about `length` positions, which comes round again, and the place in it.
inline Tags tagsOf(int64_t batch, int64_t heads, int64_t queries, int64_t keys, int64_t length) {
  auto numbered = [&](int64_t positions) {
    HostTensor<int64_t> numbers({batch, heads, positions, 2}, {2 * positions, 0, 1, positions});
    forEachPosition(numbers.sizes, [&](const Shape &at) {
      numbers[at] = at[3] == 0 ? (at[2] / (length + at[0]) % 3) - 1 : at[2] % (length + at[0]);
    });
    return numbers;
  };
  return {numbered(queries), numbered(keys)};
}

/// Both directions of attention.
struct ReferenceAttention {
  template <typename Mask>
  ReferenceAttention(const runtime::Attention &settings, const HostTensor<float> &query,
                     const HostTensor<float> &key, const HostTensor<float> &value,
                     const HostTensor<Mask> &mask, const HostTensor<int64_t> &seeds,
                     const HostTensor<float> &dOut, const Tags &tags = {})
      : out(dOut.sizes), logSumExp({query.sizes[0], query.sizes[1], query.sizes[2]}),
        dQuery(query.sizes), dKey(key.sizes), dValue(value.sizes) {
    forEachPosition(logSumExp.sizes, [&](const Shape &row) {
      auto atQuery = [&](int64_t last) { return Shape{row[0], row[1], row[2], last}; };
      auto atKey = [&](int64_t j, int64_t feature) {
        return Shape{row[0], row[1] / (query.sizes[1] / key.sizes[1]), j, feature};
      };
      int64_t keys = settings.causal ? std::min(key.sizes[2], row[2] + 1) : key.sizes[2];

      std::valarray<double> weights(keys);
      for (int64_t j = 0; j < keys; ++j) {
        double score = 0;
        for (int64_t f = 0; f < key.sizes[3]; ++f)
          score += settings.scale * query[atQuery(f)] * key[atKey(j, f)];
        if constexpr (std::is_same_v<Mask, bool>)
          weights[j] = !mask || mask[atQuery(j)] ? std::exp(score) : 0;
        else
          weights[j] = std::exp(score + mask[atQuery(j)]);
        auto ofKey = [&](int64_t tag) { return tags.ofKeys[{row[0], row[1], j, tag}]; };
        if (j < row[2] - settings.before || j > row[2] + settings.after ||
            (settings.relations == sameRunAndEarlier &&
             (ofKey(0) != tags.ofQueries[atQuery(0)] || ofKey(1) > tags.ofQueries[atQuery(1)])))
          weights[j] = 0;
      }
      logSumExp[row] = std::log(weights.sum());
      if (weights.sum() == 0)
        return;
      weights /= weights.sum();

      std::valarray<double> dWeights(keys);
      for (int64_t j = 0; j < keys; ++j) {
        double kept = seeds ? runtime::AttentionDropout(settings.dropout).factor(seeds[row], j) : 1;
        for (int64_t f = 0; f < value.sizes[3]; ++f) {
          out[atQuery(f)] += kept * weights[j] * value[atKey(j, f)];
          dValue[atKey(j, f)] += kept * weights[j] * dOut[atQuery(f)];
          dWeights[j] += kept * dOut[atQuery(f)] * value[atKey(j, f)];
        }
      }
      std::valarray<double> dScores = weights * (dWeights - (weights * dWeights).sum());
      for (int64_t j = 0; j < keys; ++j) {
        for (int64_t f = 0; f < key.sizes[3]; ++f) {
          dQuery[atQuery(f)] += settings.scale * dScores[j] * key[atKey(j, f)];
          dKey[atKey(j, f)] += settings.scale * dScores[j] * query[atQuery(f)];
        }
      }
    });
  }

  Exact out;
  Exact logSumExp;
  Exact dQuery;
  Exact dKey;
  Exact dValue;
};

/// Rounds to T after each addition, so a routine that adds in order matches it exactly.
template <typename T>
Exact referenceScatterAdd(const runtime::ScatterAdd &settings, const HostTensor<T> &base,
                          const HostTensor<int64_t> &indices, const HostTensor<T> &updates) {
  Exact out(base.sizes);
  forEachPosition(base.sizes, [&](const Shape &at) { out[at] = static_cast<double>(base[at]); });
  forEachPosition(updates.sizes, [&](const Shape &at) {
    Shape target = at;
    target[settings.axis] = std::clamp<int64_t>(indices[at], 0, base.sizes[settings.axis] - 1);
    out[target] = static_cast<double>(static_cast<T>(out[target]) + updates[at]);
  });
  return out;
}

template <typename T>
Exact referenceCumsum(const runtime::Cumsum &settings, const HostTensor<T> &input) {
  Exact out(input.sizes);
  forEachPosition(input.sizes, [&](const Shape &at) {
    Shape previous = at;
    double before = --previous[settings.axis] < 0 ? 0 : out[previous];
    out[at] = before + static_cast<double>(input[at]);
  });
  return out;
}

} // namespace berth::test
