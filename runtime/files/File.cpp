// Files that are read at offsets, and files that appear whole or not at all.

#include "runtime/files/File.h"

#include <algorithm>
#include <cerrno>
#include <climits>
#include <system_error>
#include <tuple>
#include <utility>

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace berth::runtime {
namespace {

Status systemError(const char *verb, const std::string &path) {
  std::string cause = std::generic_category().message(errno);
  return Status::error(BERTH_FILE_ERROR, "cannot %s '%s': %s", verb, path.c_str(), cause.c_str());
}

/// Whether no other writer has the file, nor has renamed it since we opened it.
bool claim(int descriptor, const std::string &path, bool isNew) {
  // Where the file system has no locks, only a file of our own making is safe.
  if (::flock(descriptor, LOCK_EX | LOCK_NB) != 0)
    return isNew && errno != EWOULDBLOCK;
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(descriptor, &opened) == 0 && ::lstat(path.c_str(), &named) == 0 &&
         opened.st_ino == named.st_ino && S_ISREG(opened.st_mode) && opened.st_nlink == 1 &&
         ::ftruncate(descriptor, 0) == 0;
}

/// Unlike realpath, this also follows a link to a file that does not exist yet.
std::string followLinks(std::string path) {
  constexpr int maxLinks = 40;
  std::string target(PATH_MAX, '\0');
  for (int links = 0; links < maxLinks; ++links) {
    ssize_t length = ::readlink(path.c_str(), target.data(), target.size());
    if (length <= 0)
      break;
    path = (target[0] == '/' ? "" : folderOf(path)) + target.substr(0, length);
  }
  return path;
}

} // namespace

bool isAbsentOrEmpty(const char *path) {
  struct stat facts = {};
  return ::stat(path, &facts) != 0 || facts.st_size == 0;
}

bool isFolder(const char *path) {
  struct stat facts = {};
  return ::stat(path, &facts) == 0 && S_ISDIR(facts.st_mode);
}

Status makeFolder(const char *path) {
  return isFolder(path) || ::mkdir(path, 0777) == 0 ? Status() : systemError("make", path);
}

Status listFolder(const char *path, std::vector<std::string> &outNames) {
  std::unique_ptr<DIR, int (*)(DIR *)> folder(::opendir(path), ::closedir);
  if (!folder)
    return systemError("open", path);
  while (const dirent *entry = ::readdir(folder.get()))
    outNames.emplace_back(entry->d_name);
  std::sort(outNames.begin(), outNames.end());
  return {};
}

std::string folderOf(std::string_view path) {
  return std::string(path.substr(0, path.rfind('/') + 1));
}

InputFile::~InputFile() {
  if (descriptor >= 0)
    ::close(descriptor);
}

Status InputFile::open(const char *filePath) {
  name = filePath;
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  descriptor = ::open(filePath, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat facts = {};
  if (descriptor < 0 || ::fstat(descriptor, &facts) != 0)
    return systemError("open", name);
  if (!S_ISREG(facts.st_mode))
    return Status::error(BERTH_FILE_ERROR, "cannot read '%s': it is not a regular file", filePath);
  fileBytes = static_cast<uint64_t>(facts.st_size);
  return {};
}

Status InputFile::read(uint64_t offset, void *outData, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = ::pread(descriptor, static_cast<char *>(outData) + done, bytes - done,
                            static_cast<off_t>(offset + done));
    if (count == 0)
      return Status::error(BERTH_FILE_ERROR, "'%s' became shorter while it was read", path());
    if (count > 0)
      done += static_cast<size_t>(count);
    else if (errno != EINTR)
      return systemError("read", name);
  }
  return {};
}

Status InputFile::map(std::shared_ptr<char> &outMemory) const {
  void *address = ::mmap(nullptr, fileBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                         descriptor, 0);
  if (address == MAP_FAILED)
    return systemError("map", name);
  outMemory.reset(static_cast<char *>(address),
                  [bytes = fileBytes](char *start) { ::munmap(start, bytes); });
  return {};
}

AtomicFile::~AtomicFile() {
  if (!temporary.empty())
    ::unlink(temporary.c_str());
  if (descriptor >= 0)
    ::close(descriptor);
}

Status AtomicFile::open(const char *filePath) {
  name = filePath;
  struct stat facts = {};
  bool exists = ::stat(filePath, &facts) == 0;
  if (exists && !S_ISREG(facts.st_mode))
    return Status::error(BERTH_FILE_ERROR, "cannot write '%s': it is not a regular file", filePath);
  // Renaming would replace even a file that is read-only.
  if (exists ? ::access(filePath, W_OK) != 0 : errno != ENOENT)
    return systemError("write", name);
  destination = followLinks(name);
  // Unlike mkstemp, this gives a new file the user's usual permissions.
  mode_t mode = exists ? facts.st_mode & 07777 : 0666;
  constexpr int maxWriters = 1000;
  for (int attempt = 0; attempt < maxWriters; ++attempt) {
    std::string candidate = destination + ".partial" + std::to_string(attempt);
    descriptor = ::open(candidate.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    bool isNew = descriptor >= 0;
    if (!isNew && errno != EEXIST)
      return systemError("write", name);
    if (!isNew)
      descriptor = ::open(candidate.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
    if (descriptor < 0)
      continue;
    if (claim(descriptor, candidate, isNew)) {
      temporary = std::move(candidate);
      // Not every file system has these, and not every user may set them.
      if (exists && ::fchown(descriptor, facts.st_uid, facts.st_gid) != 0)
        std::ignore = ::fchown(descriptor, -1, facts.st_gid);
      if (exists)
        ::fchmod(descriptor, mode);
      return {};
    }
    ::close(std::exchange(descriptor, -1));
  }
  return Status::error(BERTH_FILE_ERROR, "cannot write '%s': too many partial files lie beside it",
                       filePath);
}

Status AtomicFile::append(const void *data, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = ::write(descriptor, static_cast<const char *>(data) + done, bytes - done);
    if (count >= 0)
      done += static_cast<size_t>(count);
    else if (errno != EINTR)
      return systemError("write", name);
  }
  return {};
}

Status AtomicFile::seek(uint64_t offset) {
  return ::lseek(descriptor, static_cast<off_t>(offset), SEEK_SET) < 0 ? systemError("write", name)
                                                                       : Status();
}

Status AtomicFile::commit() {
  // The file stays open, and so locked, until it has its name.
  if (::fsync(descriptor) != 0 || ::rename(temporary.c_str(), destination.c_str()) != 0)
    return systemError("write", name);
  temporary.clear();
  // Makes the new name survive a power cut. Without it, the old file is still whole.
  if (int folder = ::open((folderOf(destination) + ".").c_str(), O_RDONLY | O_CLOEXEC);
      folder >= 0) {
    ::fsync(folder);
    ::close(folder);
  }
  return {};
}

} // namespace berth::runtime
