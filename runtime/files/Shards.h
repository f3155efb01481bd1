// Shards: the tensors of one safetensors file, or of the several that Hugging Face's index lists.

#pragma once

#include "runtime/files/Safetensors.h"

#include <list>

namespace berth::runtime {

class Shards {
public:
  struct Tensor {
    const SafetensorsReader *file;
    const StoredTensor *stored;

    Status read(uint64_t offset, void *outData, size_t bytes) const {
      return file->read(*stored, offset, outData, bytes);
    }
  };

  /// Takes a file, an index, or a folder that holds one index or one file.
  Status open(const char *path);

  /// As it was given.
  const char *path() const { return name.c_str(); }
  /// That of the index, or else of the one file.
  const std::string &chosenPath() const { return chosen; }
  const std::list<SafetensorsReader> &files() const { return readers; }
  const std::map<std::string_view, Tensor> &tensors() const { return byName; }
  /// Null if there is none.
  const Tensor *find(std::string_view tensorName) const;

private:
  Status openIndex(const std::string &path);

  std::string name;
  std::string chosen;
  std::list<SafetensorsReader> readers;
  std::map<std::string_view, Tensor> byName;
};

} // namespace berth::runtime
