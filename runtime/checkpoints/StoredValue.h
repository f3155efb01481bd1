// StoredValue: a tensor's value as files hold it, perhaps in parts and as another type of float.

#pragma once

#include "runtime/checkpoints/Checksums.h"
#include "runtime/checkpoints/Layouts.h"
#include "runtime/files/Shards.h"

namespace berth::runtime {

/// Whether they are the same type, or both are floats. The first is as safetensors spells it.
bool convertsTo(std::string_view stored, berth_dtype dtype);

struct StoredValue {
  struct Part {
    const char *name;
    const Shards::Tensor *tensor;
    const Region *region; ///< Null if the tensor is the whole value.
  };

  berth_dtype dtype;
  size_t bytes;
  std::vector<Part> parts;

  /// The tensor whose bytes are the value's, or null.
  const Part *verbatim() const;
  /// Both numbers are multiples of an element.
  Status read(size_t offset, void *outData, size_t count) const;
  ByteSource source() const {
    return {bytes, [this](size_t offset, void *out, size_t n) { return read(offset, out, n); }};
  }
};

} // namespace berth::runtime
