// Files that are read at offsets, and files that appear whole or not at all.

#pragma once

#include "runtime/abi/Status.h"

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace berth::runtime {

bool isFolder(const char *path);
bool isAbsentOrEmpty(const char *path);
/// Unless it exists. Its parent must.
Status makeFolder(const char *path);
/// The names in a folder, sorted.
Status listFolder(const char *path, std::vector<std::string> &outNames);
/// All of `path` up to its last name, with the slash; empty if it is only a name.
std::string folderOf(std::string_view path);

class InputFile {
public:
  InputFile() = default;
  InputFile(const InputFile &) = delete;
  InputFile &operator=(const InputFile &) = delete;
  ~InputFile();

  Status open(const char *filePath);
  Status read(uint64_t offset, void *outData, size_t bytes) const;
  /// The whole file as memory, which may outlive this object. Writes to it never reach the file.
  Status map(std::shared_ptr<char> &outMemory) const;
  uint64_t size() const { return fileBytes; }
  const char *path() const { return name.c_str(); }
  int handle() const { return descriptor; }

private:
  std::string name;
  int descriptor = -1;
  uint64_t fileBytes = 0;
};

/// Writes beside its destination, which `commit` replaces. Without that, nothing is left behind,
/// but for the temporary of a process that is killed, which the next writer takes over.
/// A file keeps its mode and, if it can, its owner. A symbolic link stays, and its target changes.
class AtomicFile {
public:
  AtomicFile() = default;
  AtomicFile(const AtomicFile &) = delete;
  AtomicFile &operator=(const AtomicFile &) = delete;
  ~AtomicFile();

  Status open(const char *filePath);
  Status append(const void *data, size_t bytes);
  /// Where the next bytes go. Any that are passed over read as zeros.
  Status seek(uint64_t offset);
  Status commit();

private:
  std::string name;
  std::string destination; ///< Where `name` leads.
  std::string temporary;
  int descriptor = -1;
};

} // namespace berth::runtime
