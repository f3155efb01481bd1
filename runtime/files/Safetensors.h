// Reads and starts safetensors files: a length, a JSON header, then the tensors' bytes.

#pragma once

#include "runtime/files/File.h"
#include "runtime/files/SafetensorsHeader.h"

namespace berth::runtime {

/// The format's own limit on a header.
inline constexpr uint64_t maxJsonBytes = 100'000'000;

/// For the files that go with weights, such as an index of shards.
Status readJsonFile(const std::string &path, std::string &outText);

/// Holds only the header in memory. Once `open` succeeds, every tensor lies within the file.
class SafetensorsReader {
public:
  Status open(const char *path);

  const SafetensorsHeader &header() const { return parsed; }
  const char *path() const { return file.path(); }
  int handle() const { return file.handle(); }
  /// Null if there is none.
  const StoredTensor *find(std::string_view name) const;
  Status read(const StoredTensor &tensor, uint64_t offset, void *outData, size_t bytes) const {
    return file.read(dataStart + tensor.begin + offset, outData, bytes);
  }
  Status map(std::shared_ptr<char> &outMemory) const { return file.map(outMemory); }
  uint64_t offsetInFile(const StoredTensor &tensor) const { return dataStart + tensor.begin; }

private:
  Status readHeader();

  InputFile file;
  SafetensorsHeader parsed;
  uint64_t dataStart = 0;
};

/// For a path that is to take a report or a table: it must not hold weights or a checkpoint.
Status refuseToReplaceTensors(const char *path);

/// The caller then appends the tensors, in the order of their offsets.
Status appendSafetensorsHeader(AtomicFile &file, const SafetensorsHeader &header);

} // namespace berth::runtime
