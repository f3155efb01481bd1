#include "tools/python/berth/_runtime/rules.h"

#include "dialects/Patterns.h"
#include "runtime/abi/QuantizedFormat.h"
#include "runtime/checkpoints/Checkpoint.h"
#include "runtime/model/Quantizer.h"

using namespace berth::runtime;

// NOLINTBEGIN(readability-identifier-naming): the names are C's.

size_t berth_block_elements() { return quantizationBlock; }
size_t berth_block_bytes(const char *format) { return bytesPerBlock(format); }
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

const char *berth_match_weights(const char *path, const berth_weight_search *search) {
  thread_local Status status;
  Shards files;
  status = openChecked(files, path);
  std::map<const Shards::Tensor *, int64_t> fills;
  const char *const *names = search->names;
  for (size_t weight = 0; status.ok() && weight < search->weight_count; ++weight, ++names) {
    const Shards::Tensor *found = nullptr;
    for (const char *first = *names; *names && status.ok(); ++names)
      status = keepFirstOfTie(files, first, *names, files.find(*names), found);
    fills[found] = static_cast<int64_t>(weight);
  }
  for (const auto &[name, tensor] : files.tensors())
    search->visit(std::string(name).c_str(), tensor.file->path(),
                  fills.contains(&tensor) ? fills[&tensor] : -1);
  return status.ok() ? nullptr : status.message();
}

// NOLINTEND(readability-identifier-naming)
