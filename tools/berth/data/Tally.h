// Tally: joins the scalars that an entry returns for several batches.

#pragma once

#include "compiler/build/Signature.h"
#include "tools/berth/train/LoadedModel.h"

namespace berth::driver::data {

class Tally {
public:
  struct Scalar {
    std::string name;
    long double value = 0;
    bool isInteger = false;
    /// Whether one batch of all the samples would give it. If not, it is the batches' mean.
    bool isExact = true;

    /// "accuracy 0.875000"
    std::string text() const;
  };

  /// Reads them after a run, leaving out the first `skipped` outputs.
  llvm::Error add(training::LoadedModel &model, const build::Signature &entry, int64_t samples,
                  size_t skipped = 0);
  std::vector<Scalar> scalars() const;
  /// Each after two spaces.
  std::string text() const;

private:
  struct Mean {
    long double sum = 0;
    long double weight = 0;

    void add(long double value, long double itsWeight);
  };
  struct Sums {
    std::string name;
    model::Joining::Kind kind;
    bool isInteger;
    long double first;
    bool isConstant = true;
    long double total = 0;
    Mean bySamples = {};
    Mean byCounts = {};
  };

  std::vector<Sums> all;
};

} // namespace berth::driver::data
