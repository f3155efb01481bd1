// HomeFile: a file in which tensors wait while a model runs.

#pragma once

#include "runtime/abi/Device.h"

#include <string>

#include <sys/stat.h>

namespace berth::runtime {

class HomeFile final : public FarFile {
public:
  HomeFile() = default;
  HomeFile(const HomeFile &) = delete;
  HomeFile &operator=(const HomeFile &) = delete;
  ~HomeFile();

  /// A new file that only its owner may read. It has no name, so it ends with the process.
  Status makeScratch(const char *folder);
  /// Someone else's file, through a copy of the descriptor. If that only reads, a read fails once
  /// the file has changed.
  Status borrow(int given, std::string description);

  bool isSameAs(int other) const;
  bool isWritable() const { return !isWatched; }
  uint64_t size() const { return static_cast<uint64_t>(facts.st_size); }

  /// Makes the scratch file longer by zeros that have their room on the disk.
  Status grow(uint64_t bytes);

  Status read(uint64_t offset, void *outData, size_t bytes) const override;
  Status write(uint64_t offset, const void *data, size_t bytes) const override;

private:
  Status fail(const char *verb, int error) const;

  std::string name; ///< As messages put it.
  int descriptor = -1;
  struct stat facts = {};
  bool isWatched = false;
};

} // namespace berth::runtime
