#include "tools/berth/data/DataSet.h"

#include "compiler/Errors.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/ADT/StringExtras.h"

#include <numeric>
#include <random>
#include <set>

using llvm::ArrayRef;
using llvm::StringRef;

namespace berth::driver::data {
namespace {

std::string plannedText(DataSet::Entries entries) {
  std::string text = "; the planned shapes are:";
  for (const build::Signature *entry : entries) {
    llvm::SmallVector<std::string> inputs;
    for (const build::Port &input : entry->inputs)
      inputs.push_back(input.slot + " " + input.typeText());
    text += "\n  " + llvm::join(inputs, ", ");
  }
  return entries.size() > 1 ? text : "";
}

void keepFirst(llvm::Error error, std::string &problem) {
  std::string message = llvm::toString(std::move(error));
  problem = problem.empty() ? message : problem;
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
    return input.from(file).read(first, count, out.data() + end);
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

bool DataSet::endsInShortBatch(Entries entries) const {
  return llvm::any_of(files, [&](const File &file) {
    int64_t rest = 0;
    std::set<int64_t, std::greater<>> batches;
    for (const build::Signature *entry : entries) {
      std::optional<Feed> feed =
          llvm::expectedToOptional(Feed::match(file.reader, *entry, /*mayBeShort=*/true));
      auto hasAxes = [](const Feed::Input &input) { return !input.info->bounds.empty(); };
      if (!feed || llvm::none_of(feed->inputs, hasAxes))
        continue;
      const Feed::Input &first = *llvm::find_if(feed->inputs, hasAxes);
      rest = first.storedRows();
      batches.insert(first.firstAxis().empty() ? std::max<int64_t>(first.info->bounds[0], 1) : 1);
    }
    for (int64_t batch : batches)
      rest %= batch;
    return rest != 0;
  });
}

llvm::Error DataSet::check(Entries entries) {
  planned.assign(entries.begin(), entries.end());
  for (File &file : files) {
    std::string problem;
    for (const build::Signature *entry : entries) {
      llvm::Expected<Feed> feed = Feed::match(file.reader, *entry);
      if (feed)
        file.feeds.push_back(std::move(*feed));
      keepFirst(feed.takeError(), problem);
    }
    if (file.feeds.empty())
      return makeError("{0}{1}", problem, plannedText(entries));
    std::set<std::pair<const runtime::StoredTensor *, berth_dtype>> checked;
    for (const Feed &feed : file.feeds)
      for (const Feed::Input &input : feed.inputs)
        if (checked.emplace(input.stored, input.info->dtype).second)
          BERTH_CHECK(input.from(file.reader).check());
  }
  return llvm::Error::success();
}

llvm::Error DataSet::cut() {
  for (File &file : files) {
    BERTH_CHECK(fitFeeds(file));
    BERTH_CHECK(cut(file));
  }
  order = unshuffled;
  return llvm::Error::success();
}

llvm::Error DataSet::fitFeeds(File &file) {
  std::string problem;
  for (Feed &feed : std::exchange(file.feeds, {})) {
    if (llvm::Error error = feed.fit(file.reader, model)) {
      keepFirst(std::move(error), problem);
      continue;
    }
    auto takesLess = [&](const Feed &other) {
      return other.taken * feed.samples < feed.taken * other.samples;
    };
    auto place = llvm::find_if(file.feeds, takesLess);
    file.feeds.insert(place, std::move(feed));
  }
  if (file.feeds.empty())
    return makeError("{0}{1}", problem, plannedText(planned));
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

llvm::Error DataSet::takeAll() {
  for (size_t index = 0; index < order.size(); ++index) {
    Batch &last = order[index];
    int64_t rest = last.file->sampleCount - last.first - last.samples;
    if (rest == 0 || (index + 1 < order.size() && order[index + 1].file == last.file))
      continue;
    auto takes = [&](int64_t count) {
      return !llvm::errorToBool(last.feed->setShapes(count, model));
    };
    int64_t lent = 1;
    while (lent < last.samples && !(takes(last.samples - lent) && takes(rest + lent)))
      ++lent;
    if (lent == last.samples)
      return makeError("no batch that was planned takes the last {0} of '{1}'; give whole batches "
                       "of {2}, or let the batch vary from 1",
                       counted(rest, "sample", "samples"), last.file->reader.path(),
                       last.feed->taken);
    last.samples -= lent;
    Batch added = {last.file, last.feed, last.first + last.samples, rest + lent};
    order.insert(std::next(order.begin(), index + 1), added);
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

llvm::Error DataSet::setSizes(const Batch &batch) const {
  BERTH_CHECK(batch.feed->setShapes(batch.samples, model));
  return batch.file->lengths.trimTo(samplesOf(batch), model);
}

std::vector<int64_t> DataSet::samplesOf(const Batch &batch) {
  std::vector<int64_t> samples(batch.samples);
  for (auto [i, sample] : llvm::enumerate(samples))
    sample = batch.file->sampleAt(batch.first + static_cast<int64_t>(i));
  return samples;
}

llvm::Error DataSet::run(const Batch &batch) {
  const File &file = *batch.file;
  std::vector<int64_t> samples = samplesOf(batch);
  BERTH_CHECK(setSizes(batch));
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
    BERTH_CHECK(BERTH_CALL(model, berth_model_write, input.info->name.c_str(), buffer.data(),
                           buffer.size()));
  }
  return BERTH_CALL(model, berth_model_run, batch.feed->entry->name.c_str());
}

} // namespace berth::driver::data
