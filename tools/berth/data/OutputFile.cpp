#include "tools/berth/data/OutputFile.h"

#include "compiler/Errors.h"
#include "compiler/report/Wording.h"
#include "runtime/files/TensorInfo.h"
#include "tools/berth/data/Conversion.h"

using llvm::ArrayRef;

namespace berth::driver::data {
namespace {

using model::Joining;

/// In the metadata: the entry whose outputs a file holds.
constexpr const char *entryKey = "berth.run.entry";

const build::Port &outputOf(const build::Signature &entry, const std::string &slot) {
  return *std::ranges::find(entry.outputs, slot, &build::Port::slot);
}

} // namespace

llvm::Error OutputFile::refuseToReplace(const std::string &path) {
  runtime::SafetensorsReader old;
  if (old.open(path.c_str()).ok() && old.header().metadata.contains(entryKey))
    return llvm::Error::success();
  return toError(runtime::refuseToReplaceTensors(path.c_str()));
}

llvm::Expected<Extents> OutputFile::shapeOfPart(const Tensor &tensor,
                                                const build::Signature &entry) {
  auto output = std::ranges::find(entry.outputs, tensor.name, &build::Port::slot);
  if (output == entry.outputs.end() || output->dtype != tensor.dtype ||
      output->bounds.size() + tensor.isStacked != tensor.shape.size())
    return makeError("the entries '{0}' and '{1}' give '{2}' different types, so one file cannot "
                     "hold both; run each file of data by itself",
                     entryName, entry.name, tensor.name);
  Extents shape;
  BERTH_CHECK(model.shapeOf(*output).moveInto(shape));
  if (tensor.isStacked)
    shape.insert(shape.begin(), 1);
  return shape;
}

llvm::Error OutputFile::layOut(const DataSet &data) {
  const build::Signature &first = *data.batches().front().feed->entry;
  entryName = first.name;
  for (const build::Port &output : first.outputs) {
    auto [kind, axis] = output.joining;
    size_t rank = output.bounds.size();
    if (kind == Joining::Count)
      continue;
    Tensor &tensor = tensors.emplace_back(Tensor{output.slot, output.dtype, std::nullopt});
    tensor.isStacked = kind == Joining::Apart && data.batchCount() > 1;
    tensor.shape.resize(rank + tensor.isStacked);
    if (!tensor.shape.empty())
      tensor.axis = kind == Joining::Rows ? axis : 0;
    else if (data.batchCount() > 1 && kind == Joining::Sum && !isFloat(tensor.dtype))
      tensor.dtype = BERTH_I64;
  }

  // The other axes are as long as they would be if no batch were trimmed.
  for (const DataSet::Batch &batch : data.batches())
    for (bool isTrimmed : {false, true}) {
      BERTH_CHECK(isTrimmed ? data.setSizes(batch) : batch.feed->setShapes(batch.samples, model));
      for (Tensor &tensor : tensors) {
        Extents part;
        if (tensor.axis)
          BERTH_CHECK(shapeOfPart(tensor, *batch.feed->entry).moveInto(part));
        for (auto [axis, size, own] : llvm::enumerate(tensor.shape, part))
          size = axis != tensor.axis ? std::max(size, own) : size + (isTrimmed ? own : 0);
      }
    }
  return llvm::Error::success();
}

std::string OutputFile::contents() const {
  llvm::SmallVector<std::string> texts;
  for (const Tensor &tensor : tensors)
    texts.push_back(printable(tensor.name) + " " +
                    runtime::typeText(runtime::dtypeName(tensor.dtype), tensor.shape));
  return llvm::join(texts, ", ");
}

llvm::Error OutputFile::open(const std::string &path) {
  runtime::SafetensorsHeader header;
  header.metadata[entryKey] = report::unicode(entryName);
  // With the widest first, each is aligned.
  auto order = llvm::to_vector(llvm::make_pointer_range(tensors));
  std::ranges::sort(order, std::greater(), [](const Tensor *x) {
    return std::pair(runtime::elementBytes(x->dtype), x->name);
  });
  uint64_t end = 0;
  for (Tensor *tensor : order) {
    tensor->offset = end;
    end += llvm::product_of(tensor->shape) * runtime::elementBytes(tensor->dtype);
    header.tensors[report::unicode(tensor->name)] = {runtime::dtypeName(tensor->dtype),
                                                     {tensor->shape.begin(), tensor->shape.end()},
                                                     tensor->offset,
                                                     end};
  }
  uint64_t start = sizeof(uint64_t) + header.print().size();
  for (Tensor &tensor : tensors)
    tensor.offset += start;
  BERTH_CHECK(toError(file.open(path.c_str())));
  BERTH_CHECK(toError(runtime::appendSafetensorsHeader(file, header)));
  // What no batch fills reads as zeros, once the file has its last byte.
  return end ? writePart(start + end - 1, {}, {}, '\0') : llvm::Error::success();
}

/// Writes the corner `part` of a tensor of the shape `whole`.
llvm::Error OutputFile::writePart(uint64_t offset, ArrayRef<int64_t> whole, ArrayRef<int64_t> part,
                                  ArrayRef<char> bytes) {
  if (bytes.empty())
    return llvm::Error::success();
  if (part.empty() || part.slice(1) == whole.slice(1)) {
    BERTH_CHECK(toError(file.seek(offset)));
    return toError(file.append(bytes.data(), bytes.size()));
  }
  size_t rowBytes = bytes.size() / part[0];
  size_t stride = rowBytes / llvm::product_of(part.slice(1)) * llvm::product_of(whole.slice(1));
  for (int64_t row = 0; row < part[0]; ++row)
    BERTH_CHECK(writePart(offset + (row * stride), whole.slice(1), part.slice(1),
                          bytes.slice(row * rowBytes, rowBytes)));
  return llvm::Error::success();
}

llvm::Error OutputFile::add(const build::Signature &entry) {
  for (Tensor &tensor : tensors) {
    if (!tensor.axis)
      continue;
    Extents part;
    BERTH_CHECK(shapeOfPart(tensor, entry).moveInto(part));
    size_t width = runtime::elementBytes(tensor.dtype);
    buffer.resize(llvm::product_of(part) * width);
    if (!buffer.empty())
      BERTH_CHECK(BERTH_CALL(model, berth_model_read, outputOf(entry, tensor.name).name.c_str(),
                             buffer.data(), buffer.size()));
    size_t stride = llvm::product_of(ArrayRef(tensor.shape).slice(*tensor.axis + 1)) * width;
    BERTH_CHECK(writePart(tensor.offset + (tensor.filled * stride), tensor.shape, part, buffer));
    tensor.filled += part[*tensor.axis];
  }
  return llvm::Error::success();
}

llvm::Error OutputFile::commit(const Tally &tally) {
  for (const Tally::Scalar &scalar : tally.scalars()) {
    auto tensor = std::ranges::find(tensors, scalar.name, &Tensor::name);
    if (tensor == tensors.end() || tensor->axis)
      continue;
    buffer.resize(runtime::elementBytes(tensor->dtype));
    storeNumber(scalar.value, tensor->dtype, buffer.data());
    BERTH_CHECK(writePart(tensor->offset, {}, {}, buffer));
  }
  return toError(file.commit());
}

} // namespace berth::driver::data
