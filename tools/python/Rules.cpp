#include "tools/python/berth/_runtime/rules.h"

#include "dialects/Patterns.h"
#include "runtime/abi/QuantizedFormat.h"
#include "runtime/checkpoints/WeightFile.h"
#include "runtime/files/TensorInfo.h"
#include "runtime/model/Quantizer.h"

#include <csignal>
#include <utility>

using namespace berth::runtime;

namespace {

/// Only Python's main thread sets these, and not while `onInterrupt` is the handler.
void (*pythonsHandler)(int);
void (*cancelRun)(berth_model *);
berth_model *runningModel;

void onInterrupt(int number) {
  pythonsHandler(number);
  cancelRun(runningModel);
}

} // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are C's.

size_t berth_block_elements() { return quantizationBlock; }
size_t berth_block_bytes(const char *format) {
  return format == std::string_view("fp4") ? 0 : bytesPerBlock(format);
}
size_t berth_fewest_coded_elements() { return fewestCodedElements; }
const float *berth_nf4_levels() { return nf4Levels.of; }
int berth_name_matches(const char *pattern, const char *name) {
  return berth::matchesName(pattern, name) ? 1 : 0;
}

void berth_encode_blocks(const char *format, const void *elements, size_t blocks, void *out_codes,
                         void *out_scales) {
  size_t bytes = bytesPerBlock(format);
  for (size_t i = 0; i < blocks; ++i)
    static_cast<float *>(out_scales)[i] =
        encodeBlock(static_cast<const float *>(elements) + (i * quantizationBlock),
                    {static_cast<uint8_t *>(out_codes) + (i * bytes), bytes});
}

void berth_cancel_on_interrupt(void *cancel, berth_model *model) {
  struct sigaction action = {};
  // Some other library may have put a handler of its own in front of Python's.
  if (sigaction(SIGINT, nullptr, &action) != 0 || action.sa_flags & SA_SIGINFO ||
      action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
      action.sa_handler == onInterrupt)
    return;
  pythonsHandler = std::exchange(action.sa_handler, onInterrupt);
  cancelRun = reinterpret_cast<void (*)(berth_model *)>(cancel);
  runningModel = model;
  sigaction(SIGINT, &action, nullptr);
}

struct berth_weight_file {
  WeightFile file;
  std::vector<Layout> layouts;
  std::vector<std::optional<StoredValue>> values;
  Status status;

  const char *report(const Status &outcome) {
    status = outcome;
    return status.ok() ? nullptr : status.message();
  }

  Status match(const char *json, std::span<const berth_tensor_info> tensors,
               std::span<const char *const> others, berth_load_mode mode) {
    BERTH_TRY(parseLayouts(json, layouts));
    std::vector<const berth_tensor_info *> all;
    for (const berth_tensor_info &tensor : tensors)
      all.push_back(&tensor);
    BERTH_TRY(file.recognize(layouts, all, others));
    for (const berth_tensor_info &tensor : tensors)
      BERTH_TRY(file.find(tensor, shapeOf(tensor), values.emplace_back()));
    if (!(mode & BERTH_LOAD_IGNORE_EXTRA))
      BERTH_TRY(file.refuseStrangers());
    for (const SafetensorsReader &shard : file.shards().files())
      BERTH_TRY(verifyValues(shard));
    return {};
  }
};

berth_weight_file *berth_weights_create() { return new berth_weight_file(); }
void berth_weights_destroy(berth_weight_file *file) { delete file; }

const char *berth_weights_open(berth_weight_file *file, const char *path) {
  return file->report(file->file.open(path));
}

const char *berth_weights_shard(berth_weight_file *file, size_t index) {
  for (const SafetensorsReader &shard : file->file.shards().files())
    if (index-- == 0)
      return shard.path();
  return nullptr;
}

const char *berth_weights_match(berth_weight_file *file, const char *layouts,
                                const berth_tensor_info *tensors, size_t count,
                                const char *const *others, size_t other_count,
                                berth_load_mode mode) {
  return file->report(file->match(layouts, {tensors, count}, {others, other_count}, mode));
}

const char *berth_weights_found(berth_weight_file *file, size_t index) {
  const std::optional<StoredValue> &value = file->values[index];
  return !value ? nullptr : value->verbatim() ? value->verbatim()->name : "";
}

int berth_weights_descriptor(berth_weight_file *file, size_t index, uint64_t *out_offset) {
  const std::optional<StoredValue> &value = file->values[index];
  if (!value || !value->verbatim())
    return -1;
  const auto &[shard, stored] = *value->verbatim()->tensor;
  *out_offset = shard->offsetInFile(*stored);
  return shard->handle();
}

const char *berth_weights_read(berth_weight_file *file, size_t index, size_t offset, void *out_data,
                               size_t bytes) {
  const std::optional<StoredValue> &value = file->values[index];
  return value ? file->report(value->read(offset, out_data, bytes)) : "the tensor was not found";
}

// NOLINTEND(readability-identifier-naming)
