// The JSON header of a safetensors file (https://github.com/huggingface/safetensors).

#pragma once

#include "runtime/abi/Status.h"

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace berth::runtime {

/// The text as a JSON string.
std::string quoteJson(std::string_view text);

struct StoredTensor {
  std::string dtype;
  std::vector<int64_t> shape;
  /// A range of the bytes that follow the header.
  uint64_t begin = 0;
  uint64_t end = 0;
};

/// Whether its range fits its shape. Types that no model can load, such as U16, go unchecked.
Status checkSize(const std::string &name, const StoredTensor &tensor);

struct SafetensorsHeader {
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::map<std::string, std::string, std::less<>> metadata;

  /// The metadata under a key; empty if there is none.
  std::string text(std::string_view key) const {
    auto found = metadata.find(key);
    return found == metadata.end() ? "" : found->second;
  }

  /// Also checks that sizes agree with shapes, and that the tensors exactly tile the data.
  Status parse(std::string_view json, uint64_t dataBytes);
  /// Padded so that the data starts at a multiple of 8 bytes.
  std::string print() const;
};

} // namespace berth::runtime
