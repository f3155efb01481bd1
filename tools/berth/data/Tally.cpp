#include "tools/berth/data/Tally.h"
#include "runtime/abi/ElementTypes.h"

#include "compiler/Errors.h"
#include "dialects/Names.h"
#include "tools/berth/data/Conversion.h"

#include "llvm/Support/Format.h"

namespace berth::driver::data {
namespace {

using model::Joining;

llvm::Error read(training::LoadedModel &model, const build::Port &scalar, long double &outValue) {
  uint64_t bits = 0;
  BERTH_CHECK(BERTH_CALL(model, berth_model_read, scalar.name.c_str(), &bits,
                         runtime::elementBytes(scalar.dtype)));
  outValue = numberAt(&bits, scalar.dtype);
  return llvm::Error::success();
}

} // namespace

std::string Tally::Scalar::text() const {
  std::string text = printable(name);
  llvm::raw_string_ostream(text) << llvm::format(isInteger ? " %.0Lf" : " %#.6Lg", value);
  return text;
}

// A batch without labels has a mean of NaN, and yet adds nothing.
void Tally::Mean::add(long double value, long double itsWeight) {
  sum += itsWeight == 0 ? 0 : value * itsWeight;
  weight += itsWeight;
}

llvm::Error Tally::add(training::LoadedModel &model, const build::Signature &entry, int64_t samples,
                       size_t skipped) {
  for (const build::Port &output : llvm::drop_begin(entry.outputs, skipped)) {
    auto [kind, count] = output.joining;
    if (!output.bounds.empty() || kind == Joining::Count)
      continue;
    long double value = 0;
    long double weight = samples;
    BERTH_CHECK(read(model, output, value));
    if (kind == Joining::Mean && count >= 0)
      BERTH_CHECK(read(model, entry.outputs[count], weight));

    auto sums = std::ranges::find(all, output.slot, &Sums::name);
    if (sums == all.end())
      sums = all.insert(sums, {output.slot, kind, !isFloat(output.dtype), value});
    if (sums->kind != kind)
      sums->kind = Joining::Apart;
    sums->isConstant &= sums->bySamples.weight == 0 || value == sums->first;
    sums->total += value;
    sums->bySamples.add(value, samples);
    sums->byCounts.add(value, weight);
  }
  return llvm::Error::success();
}

std::vector<Tally::Scalar> Tally::scalars() const {
  std::vector<Scalar> joined;
  for (const Sums &sums : all) {
    bool isMean = sums.kind == Joining::Mean;
    Mean mean = isMean && sums.byCounts.weight != 0 ? sums.byCounts : sums.bySamples;
    if (sums.kind == Joining::Sum)
      joined.push_back({sums.name, sums.total, sums.isInteger});
    else if (sums.isConstant)
      joined.push_back({sums.name, sums.first, sums.isInteger});
    else
      joined.push_back({sums.name, mean.sum / mean.weight, false, isMean});
  }
  return joined;
}

std::string Tally::text() const {
  std::string text;
  for (const Scalar &scalar : scalars())
    text += "  " + scalar.text();
  return text;
}

} // namespace berth::driver::data
