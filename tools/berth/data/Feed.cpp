#include "tools/berth/data/Feed.h"

#include "compiler/Errors.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::ArrayRef;

namespace berth::driver::data {
namespace {

using runtime::SafetensorsReader;
using Input = Feed::Input;

std::string contentsText(const SafetensorsReader &file) {
  constexpr size_t listed = 8;
  std::vector<std::string> names;
  for (const auto &[name, stored] : file.header().tensors)
    if (names.size() <= listed)
      names.push_back(names.size() < listed ? "'" + name + "'" : "...");
  return names.empty() ? "nothing" : llvm::join(names, ", ");
}

llvm::Error misfit(const SafetensorsReader &file, const Input &input, const std::string &needed) {
  return makeError(
      "'{0}' holds '{1}' as {2}, but the model needs {3}{4}", file.path(), input.info->slot,
      runtime::typeText(input.stored->dtype, input.stored->shape), needed,
      !input.info->bounds.empty() && input.firstAxis().empty() ? ", or more rows like those" : "");
}

/// As far as that does not depend on the sizes that vary.
bool canFill(const runtime::StoredTensor &stored, const build::Port &input, bool mayBeShort) {
  if (!Conversion::knows(stored.dtype) || stored.shape.size() != input.bounds.size())
    return false;
  return llvm::all_of(llvm::seq(input.bounds.size()), [&](size_t axis) {
    bool hasOtherRows =
        axis == 0 && input.bounds[0] > 0 && stored.shape[0] > (mayBeShort ? 0 : input.bounds[0]);
    return !input.axes[axis].empty() || hasOtherRows || stored.shape[axis] == input.bounds[axis];
  });
}

llvm::Error applyShapes(const build::Signature &entry, ArrayRef<Input> inputs, LoadedModel &model) {
  auto shapes = llvm::map_to_vector(inputs, [](const Input &input) {
    return berth_input_shape{input.info->slot.c_str(), input.shape.size(), input.shape.data()};
  });
  return BERTH_CALL(model, berth_model_set_shapes, entry.name.c_str(), shapes.data(),
                    shapes.size());
}

/// A full batch has the file's shapes, with no more rows than their bounds. Rows that follow from
/// other sizes, as `batch * length` do, are left to those.
llvm::Error findShapes(const SafetensorsReader &file, Feed &feed, LoadedModel &model) {
  for (Input &input : feed.inputs) {
    input.shape.assign(input.stored->shape.begin(), input.stored->shape.end());
    if (!input.shape.empty())
      input.shape[0] = std::min(input.shape[0], input.info->bounds[0]);
  }
  auto leading = llvm::filter_to_vector<2>(feed.inputs, [&](const Input &input) {
    return input.info->varies() && (input.firstAxis().empty() || model.findSize(input.firstAxis()));
  });
  for (const berth_size_info *size : model.sizes())
    BERTH_CHECK(BERTH_CALL(model, berth_model_set_size, size->name, size->highest));
  if (llvm::Error error =
          applyShapes(*feed.entry, leading.empty() ? ArrayRef(feed.inputs) : leading, model))
    return makeError("in '{0}', {1}", file.path(), llvm::toString(std::move(error)));

  for (Input &input : feed.inputs) {
    BERTH_CHECK(model.shapeOf(*input.info).moveInto(input.shape));
    ArrayRef<int64_t> stored = input.stored->shape;
    if (stored != ArrayRef(input.shape) &&
        (input.rows() == 0 || input.storedRows() < input.rows() ||
         stored.slice(1) != ArrayRef(input.shape).slice(1)))
      return misfit(file, input,
                    input.info->typeText() + ", which the other inputs make " +
                        runtime::shapeText(input.shape));
  }
  return llvm::Error::success();
}

/// An input may have several rows to a sample, as flattened labels do. One without the batch axis,
/// such as a mask or a scalar, may be given once for all steps.
llvm::Error countSamples(const SafetensorsReader &file, Feed &feed) {
  const Input *least = nullptr;
  for (const Input &input : feed.inputs)
    if (!input.isWhole() && (!least || input.rows() < least->rows()))
      least = &input;
  if (!least) {
    if (!feed.inputs.empty())
      feed.samples = feed.taken = std::max<int64_t>(feed.inputs.front().rows(), 1);
    return llvm::Error::success();
  }
  feed.samples = least->storedRows();
  feed.taken = least->rows();
  for (const Input &other : feed.inputs) {
    bool looksBatched = !other.shape.empty() && other.rows() == feed.taken &&
                        other.firstAxis() == least->firstAxis();
    if ((!other.isWhole() || looksBatched) &&
        (other.rows() % feed.taken != 0 ||
         other.storedRows() != other.rows() / feed.taken * feed.samples))
      return makeError("'{0}' holds {1} rows for '{2}', which takes {3} a step, but {4} for '{5}', "
                       "which takes {6}",
                       file.path(), feed.samples, least->info->name, feed.taken, other.storedRows(),
                       other.info->name, other.rows());
  }
  return llvm::Error::success();
}

} // namespace

llvm::Expected<Feed> Feed::match(const SafetensorsReader &file, const build::Signature &entry,
                                 bool mayBeShort) {
  Feed feed = {&entry};
  for (const build::Port &input : entry.inputs) {
    const runtime::StoredTensor *stored = file.find(input.name);
    stored = stored ? stored : file.find(input.slot);
    if (!stored)
      return makeError("'{0}' lacks input '{1}' ({2}); it has {3}", file.path(), input.slot,
                       input.typeText(), contentsText(file));
    feed.inputs.push_back({&input, stored});
    if (!canFill(*stored, input, mayBeShort))
      return misfit(file, feed.inputs.back(), input.typeText());
  }
  return feed;
}

llvm::Error Feed::fit(const SafetensorsReader &file, LoadedModel &model) {
  BERTH_CHECK(findShapes(file, *this, model));
  return countSamples(file, *this);
}

llvm::Error Feed::setShapes(int64_t count, LoadedModel &model) const {
  std::vector<Input> batch = inputs;
  for (Input &input : batch)
    if (!input.isWhole())
      input.shape[0] = input.rows() / taken * count;
  return applyShapes(*entry, batch, model);
}

} // namespace berth::driver::data
