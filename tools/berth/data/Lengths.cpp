#include "tools/berth/data/Lengths.h"

#include "compiler/Errors.h"
#include "runtime/files/TensorInfo.h"

namespace berth::driver::data {
namespace {

using runtime::SafetensorsReader;

llvm::Error setLength(const berth_size_info &size, int64_t length, LoadedModel &model) {
  return BERTH_CALL(model, berth_model_set_size, size.name, std::max(length, size.lowest));
}

/// Trimming keeps the start of each axis, which must not cost a batch any of its samples.
llvm::Error checkTrimmable(const SafetensorsReader &file, const Feed &feed,
                           const berth_size_info &size, LoadedModel &model) {
  BERTH_CHECK(setLength(size, 0, model));
  for (const Feed::Input &input : feed.inputs) {
    Extents shape;
    BERTH_CHECK(model.shapeOf(*input.info).moveInto(shape));
    bool isGivenOnce = input.isWhole() && input.firstAxis() == size.name &&
                       (feed.samples > feed.taken || &input != &feed.inputs.front());
    if (!shape.empty() && shape[0] != input.rows() && !isGivenOnce)
      return makeError("'{0}' gives lengths for '{1}', but that size counts the rows of '{2}' "
                       "({3}), so they cannot be trimmed",
                       file.path(), size.name, input.info->slot, input.info->typeText());
  }
  return llvm::Error::success();
}

llvm::Error checkValues(const SafetensorsReader &file, const Feed &feed,
                        const berth_size_info &size, llvm::ArrayRef<int64_t> lengths,
                        LoadedModel &model) {
  auto refuse = [&](const int64_t *length, const std::string &why) {
    return makeError("sample {0} of '{1}' has {2} as its '{3}', {4}", length - lengths.begin(),
                     file.path(), *length, size.name, why);
  };
  if (const int64_t *shortest = llvm::min_element(lengths); *shortest < 0)
    return refuse(shortest, "which is negative");
  const int64_t *longest = llvm::max_element(lengths);
  if (*longest > size.highest)
    return refuse(longest, llvm::formatv("which was planned up to {0}", size.highest));
  BERTH_CHECK(setLength(size, *longest, model));
  for (const Feed::Input &input : feed.inputs) {
    Extents shape;
    BERTH_CHECK(model.shapeOf(*input.info).moveInto(shape));
    if (!std::ranges::equal(shape, input.shape, std::less_equal()))
      return refuse(longest, llvm::formatv("but '{0}' is only {1}", input.info->slot,
                                           runtime::shapeText(input.stored->shape)));
  }
  return llvm::Error::success();
}

} // namespace

llvm::Error Lengths::read(const SafetensorsReader &file, const Feed &feed, LoadedModel &model) {
  bySize.clear();
  for (const berth_size_info *size : model.sizes()) {
    const runtime::StoredTensor *stored = file.find(size->name);
    auto takesIt = [&](const Feed::Input &input) { return input.stored == stored; };
    if (!stored || llvm::any_of(feed.inputs, takesIt))
      continue;
    std::string type = runtime::typeText(stored->dtype, stored->shape);
    std::string needed = runtime::typeText(runtime::dtypeName(BERTH_I64), {&feed.samples, 1});
    if (!Conversion::knows(stored->dtype) || stored->shape != std::vector{feed.samples})
      return makeError("'{0}' holds '{1}' as {2}, but a length for each sample is {3}", file.path(),
                       size->name, type, needed);
    std::vector<int64_t> lengths(feed.samples);
    Conversion conversion = {file, size->name, *stored, BERTH_I64};
    BERTH_CHECK(conversion.check());
    BERTH_CHECK(conversion.read(0, lengths.size(), lengths.data()));
    BERTH_CHECK(feed.setShapes(feed.taken, model));
    BERTH_CHECK(checkTrimmable(file, feed, *size, model));
    BERTH_CHECK(checkValues(file, feed, *size, lengths, model));
    bySize.emplace_back(size, std::move(lengths));
  }
  return llvm::Error::success();
}

llvm::Error Lengths::trimTo(llvm::ArrayRef<int64_t> samples, LoadedModel &model) const {
  for (const auto &[size, lengths] : bySize) {
    int64_t longest = 0;
    for (int64_t sample : samples)
      longest = std::max(longest, lengths[sample]);
    BERTH_CHECK(setLength(*size, longest, model));
  }
  return llvm::Error::success();
}

} // namespace berth::driver::data
