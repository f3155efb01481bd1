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

using runtime::SafetensorsReader;
using runtime::StoredTensor;
using Entries = ArrayRef<const berth_entry_info *>;

ArrayRef<const berth_tensor_info *> inputsOf(const berth_entry_info &entry) {
  return {entry.inputs, entry.input_count};
}

StringRef shortName(const berth_entry_info &entry, const berth_tensor_info &input) {
  return StringRef(input.name).drop_front(StringRef(entry.name).size() + 1);
}

/// Null if there is none.
const StoredTensor *findStored(const SafetensorsReader &file, const berth_entry_info &entry,
                               const berth_tensor_info &input) {
  const StoredTensor *stored = file.find(input.name);
  return stored ? stored : file.find(shortName(entry, input));
}

int64_t rowsOf(const StoredTensor &stored) { return stored.shape.empty() ? 1 : stored.shape[0]; }
int64_t rowsOf(const berth_tensor_info &input) { return input.rank ? input.shape[0] : 1; }

bool fits(const StoredTensor &stored, const berth_tensor_info &input) {
  ArrayRef<int64_t> have = stored.shape;
  ArrayRef<int64_t> want(input.shape, input.rank);
  if (stored.dtype != runtime::dtypeName(input.dtype) || have.size() != want.size())
    return false;
  return have == want || (have[0] > want[0] && want[0] > 0 && have.slice(1) == want.slice(1));
}

std::string contentsText(const SafetensorsReader &file) {
  constexpr size_t listed = 8;
  std::vector<std::string> names;
  for (const auto &[name, stored] : file.header().tensors)
    if (names.size() <= listed)
      names.push_back(names.size() < listed ? "'" + name + "'" : "...");
  return names.empty() ? "nothing" : llvm::join(names, ", ");
}

llvm::Error checkInputs(const SafetensorsReader &file, const berth_entry_info &entry) {
  for (const berth_tensor_info *input : inputsOf(entry)) {
    const StoredTensor *stored = findStored(file, entry, *input);
    if (!stored)
      return makeError("'{0}' lacks input '{1}' ({2}); it has {3}", file.path(),
                       shortName(entry, *input), runtime::typeText(*input), contentsText(file));
    if (!fits(*stored, *input))
      return makeError("'{0}' holds '{1}' as {2}, but the model needs {3}{4}", file.path(),
                       shortName(entry, *input), runtime::typeText(stored->dtype, stored->shape),
                       runtime::typeText(*input), input->rank ? ", or more rows like those" : "");
  }
  return llvm::Error::success();
}

std::string plannedText(Entries entries) {
  std::string text = "; the planned shapes are:";
  for (const berth_entry_info *entry : entries) {
    std::vector<std::string> inputs;
    for (const berth_tensor_info *input : inputsOf(*entry))
      inputs.push_back(shortName(*entry, *input).str() + " " + runtime::typeText(*input));
    text += "\n  " + llvm::join(inputs, ", ");
  }
  return entries.size() > 1 ? text : "";
}

/// A file's `samples`, of which an entry takes `taken`.
struct Share {
  int64_t samples = 1;
  int64_t taken = 1;
};

/// An input may have several rows to a sample, as flattened labels do. One without the batch axis,
/// such as a mask or a scalar, may be given once for all steps.
llvm::Expected<Share> shareOf(const SafetensorsReader &file, const berth_entry_info &entry) {
  auto storedRows = [&](const berth_tensor_info *input) {
    return rowsOf(*findStored(file, entry, *input));
  };
  const berth_tensor_info *least = nullptr;
  for (const berth_tensor_info *input : inputsOf(entry))
    if (storedRows(input) != rowsOf(*input) && (!least || rowsOf(*input) < rowsOf(*least)))
      least = input;
  if (!least) {
    int64_t rows = entry.input_count ? std::max<int64_t>(rowsOf(*entry.inputs[0]), 1) : 1;
    return Share{rows, rows};
  }
  Share share = {storedRows(least), rowsOf(*least)};
  for (const berth_tensor_info *other : inputsOf(entry)) {
    int64_t rows = rowsOf(*other);
    bool isGivenOnce = storedRows(other) == rows && (!other->rank || rows != share.taken);
    if (!isGivenOnce &&
        (rows % share.taken != 0 || storedRows(other) != rows / share.taken * share.samples))
      return makeError("'{0}' holds {1} rows for '{2}', which takes {3} a step, but {4} for '{5}', "
                       "which takes {6}",
                       file.path(), share.samples, least->name, share.taken, storedRows(other),
                       other->name, rows);
  }
  return share;
}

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

llvm::Error DataSet::cutFor(Entries entries) {
  for (File &file : files)
    if (llvm::Error error = cut(file, entries))
      return error;
  order = unshuffled;
  return llvm::Error::success();
}

llvm::Error DataSet::cut(File &file, Entries entries) {
  std::vector<std::pair<Share, const berth_entry_info *>> usable; // Largest first.
  std::string firstProblem;
  for (const berth_entry_info *entry : entries) {
    llvm::Error mismatch = checkInputs(file.reader, *entry);
    llvm::Expected<Share> share = mismatch ? std::move(mismatch) : shareOf(file.reader, *entry);
    if (share) {
      auto takesLess = [&](const auto &other) {
        return other.first.taken * share->samples < share->taken * other.first.samples;
      };
      usable.emplace(llvm::find_if(usable, takesLess), *share, entry);
    } else if (std::string problem = llvm::toString(share.takeError()); firstProblem.empty()) {
      firstProblem = problem;
    }
  }
  if (usable.empty())
    return makeError("{0}{1}", firstProblem, plannedText(entries));

  file.sampleCount = usable.front().first.samples;
  int64_t next = 0;
  for (auto [share, entry] : usable)
    for (; share.samples == file.sampleCount && next + share.taken <= share.samples;
         next += share.taken)
      unshuffled.push_back({.file = &file, .entry = entry, .first = next, .samples = share.taken});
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

llvm::Error DataSet::read(const Batch &batch, Consumer consume) {
  const File &file = *batch.file;
  for (const berth_tensor_info *input : inputsOf(*batch.entry)) {
    const StoredTensor &stored = *findStored(file.reader, *batch.entry, *input);
    bool isWhole = rowsOf(stored) == rowsOf(*input);
    int64_t pieces = isWhole ? 1 : batch.samples;
    size_t bytes = input->bytes / pieces;
    buffer.resize(input->bytes);
    for (int64_t i = 0; i < pieces; ++i) {
      uint64_t offset = isWhole ? 0 : file.sampleAt(batch.first + i) * bytes;
      if (auto error = toError(file.reader.read(stored, offset, buffer.data() + i * bytes, bytes)))
        return error;
    }
    if (llvm::Error error = consume(*input, buffer.data()))
      return error;
  }
  return llvm::Error::success();
}

} // namespace berth::driver::training
