#include "tools/berth/train/DataSet.h"

#include "compiler/Errors.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>
#include <random>

using llvm::ArrayRef;
using llvm::StringRef;

namespace berth::driver::training {
namespace {

using Entries = ArrayRef<const berth_entry_info *>;

std::string plannedText(Entries entries) {
  std::string text = "; the planned shapes are:";
  for (const berth_entry_info *entry : entries) {
    std::vector<std::string> inputs;
    for (const berth_tensor_info *input : ArrayRef(entry->inputs, entry->input_count))
      inputs.push_back(std::string(input->slot) + " " + runtime::typeText(*input));
    text += "\n  " + llvm::join(inputs, ", ");
  }
  return entries.size() > 1 ? text : "";
}

/// Reads the part of a stored tensor that starts at its row `first` and has `shape`, which keeps
/// the start of each later axis.
class CornerReader {
public:
  CornerReader(const runtime::SafetensorsReader &file, const Feed::Input &input,
               std::vector<char> &out)
      : file(file), input(input), out(out) {}

  llvm::Error append(int64_t first, ArrayRef<int64_t> shape) {
    ArrayRef<int64_t> stored = ArrayRef(input.stored->shape).take_back(shape.size());
    if (shape.empty())
      return appendElements(0, 1);
    if (int64_t row = llvm::product_of(stored.slice(1)); shape.slice(1) == stored.slice(1))
      return appendElements(first * row, shape[0] * row);
    for (int64_t row = first; row < first + shape[0]; ++row)
      BERTH_CHECK(append(row * stored[1], shape.slice(1)));
    return llvm::Error::success();
  }

private:
  llvm::Error appendElements(size_t first, size_t count) {
    size_t width = runtime::elementBytes(input.info->dtype);
    size_t end = out.size();
    out.resize(end + count * width);
    return toError(file.read(*input.stored, first * width, out.data() + end, count * width));
  }

  const runtime::SafetensorsReader &file;
  const Feed::Input &input;
  std::vector<char> &out;
};

/// The method of Fisher and Yates. std::shuffle differs between standard libraries.
template <typename T>
void shuffleBy(std::mt19937_64 &random, std::vector<T> &items) {
  for (size_t count = items.size(); count > 1; --count)
    std::swap(items[count - 1], items[random() % count]);
}

std::string counted(int64_t count, StringRef one, StringRef many) {
  return llvm::formatv("{0} {1}", count, count == 1 ? one : many);
}

} // namespace

llvm::Error DataSet::open(const std::string &path) {
  std::vector<std::string> names;
  if (!runtime::isFolder(path.c_str()))
    return toError(files.emplace_back().reader.open(path.c_str()));
  if (llvm::Error error = toError(runtime::listFolder(path.c_str(), names)))
    return error;
  for (const std::string &name : names) {
    std::string file = (StringRef(path).rtrim('/') + "/" + name).str();
    if (name.ends_with(".safetensors"))
      if (llvm::Error error = toError(files.emplace_back().reader.open(file.c_str())))
        return error;
  }
  return files.empty() ? makeError("the folder '{0}' holds no safetensors file", path)
                       : llvm::Error::success();
}

llvm::Error DataSet::cutFor(berth_entry_kind kind) {
  for (File &file : files) {
    BERTH_CHECK(findFeeds(file, model.shapesOf(kind)));
    BERTH_CHECK(cut(file));
  }
  order = unshuffled;
  return llvm::Error::success();
}

llvm::Error DataSet::findFeeds(File &file, Entries entries) {
  std::string firstProblem;
  for (const berth_entry_info *entry : entries) {
    if (llvm::Expected<Feed> feed = Feed::of(file.reader, *entry, model)) {
      auto takesLess = [&](const Feed &other) {
        return other.taken * feed->samples < feed->taken * other.samples;
      };
      auto place = llvm::find_if(file.feeds, takesLess);
      file.feeds.insert(place, std::move(*feed));
    } else if (std::string problem = llvm::toString(feed.takeError()); firstProblem.empty()) {
      firstProblem = problem;
    }
  }
  if (file.feeds.empty())
    return makeError("{0}{1}", firstProblem, plannedText(entries));
  file.sampleCount = file.feeds.front().samples;
  std::erase_if(file.feeds, [&](const Feed &feed) { return feed.samples != file.sampleCount; });
  return llvm::Error::success();
}

llvm::Error DataSet::cut(File &file) {
  int64_t next = 0;
  for (const Feed &feed : file.feeds) {
    BERTH_CHECK(file.lengths.read(file.reader, feed, model));
    while (next < file.sampleCount) {
      int64_t count = std::min(feed.taken, file.sampleCount - next);
      if (count < feed.taken && llvm::errorToBool(feed.setShapes(count, model)))
        break;
      unshuffled.push_back({.file = &file, .feed = &feed, .first = next, .samples = count});
      next += count;
    }
  }
  return llvm::Error::success();
}

void DataSet::shuffle(uint64_t seed, int64_t epoch) {
  std::seed_seq words = {seed, seed >> 32, static_cast<uint64_t>(epoch),
                         static_cast<uint64_t>(epoch) >> 32};
  std::mt19937_64 random(words);
  for (File &file : files) {
    file.shuffled.resize(file.sampleCount);
    std::iota(file.shuffled.begin(), file.shuffled.end(), 0);
    shuffleBy(random, file.shuffled);
  }
  order = unshuffled;
  shuffleBy(random, order);
}

std::string DataSet::summary() const {
  int64_t samples = 0;
  int64_t used = 0;
  for (const File &file : files)
    samples += file.sampleCount;
  for (const Batch &batch : order)
    used += batch.samples;
  std::string text =
      counted(used, "sample", "samples") + " in " + counted(batchCount(), "batch", "batches");
  if (used < samples)
    text += llvm::formatv(", leaving out {0} for which no batch size was planned", samples - used);
  return text;
}

std::string DataSet::describe(const Batch &batch) {
  constexpr int64_t listed = 64;
  const File &file = *batch.file;
  if (batch.samples == file.sampleCount)
    return llvm::formatv("all of '{0}'", file.reader.path());
  std::vector<std::string> numbers;
  for (int64_t i = 0; i < std::min(batch.samples, listed + 1); ++i)
    numbers.push_back(i < listed ? std::to_string(file.sampleAt(batch.first + i)) : "...");
  return llvm::formatv("sample{0} {1} of '{2}'", batch.samples > 1 ? "s" : "",
                       llvm::join(numbers, ", "), file.reader.path());
}

llvm::Error DataSet::write(const Batch &batch) {
  const File &file = *batch.file;
  std::vector<int64_t> samples(batch.samples);
  for (auto [i, sample] : llvm::enumerate(samples))
    sample = file.sampleAt(batch.first + static_cast<int64_t>(i));
  BERTH_CHECK(batch.feed->setShapes(batch.samples, model));
  BERTH_CHECK(file.lengths.trimTo(samples, model));

  for (const Feed::Input &input : batch.feed->inputs) {
    Extents shape;
    BERTH_CHECK(model.shapeOf(*input.info).moveInto(shape));
    buffer.clear();
    CornerReader reader(file.reader, input, buffer);
    if (input.isWhole()) {
      BERTH_CHECK(reader.append(0, shape));
    } else {
      shape[0] /= batch.samples;
      for (int64_t sample : samples)
        BERTH_CHECK(reader.append(sample * shape[0], shape));
    }
    BERTH_CHECK(
        BERTH_CALL(model, berth_model_write, input.info->name, buffer.data(), buffer.size()));
  }
  return llvm::Error::success();
}

} // namespace berth::driver::training
