#include "runtime/files/HomeFile.h"

#include <cerrno>
#include <cinttypes>
#include <cstdlib>
#include <cstring>

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

namespace berth::runtime {

HomeFile::~HomeFile() {
  if (descriptor >= 0)
    ::close(descriptor);
}

Status HomeFile::fail(const char *verb, int error) const {
  return Status::error(BERTH_FILE_ERROR, "cannot %s %s: %s", verb, name.c_str(),
                       std::strerror(error));
}

Status HomeFile::makeScratch(const char *folder) {
  name = std::string("a scratch file in '") + folder + "'";
  std::string path = std::string(folder) + "/.berth-XXXXXX";
  descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor < 0 || ::unlink(path.c_str()) != 0 || ::fstat(descriptor, &facts) != 0)
    return fail("make", errno);
  return {};
}

Status HomeFile::borrow(int given, std::string description) {
  name = std::move(description);
  descriptor = ::fcntl(given, F_DUPFD_CLOEXEC, 0);
  if (descriptor < 0 || ::fstat(descriptor, &facts) != 0)
    return fail("use", errno);
  isWatched = (::fcntl(descriptor, F_GETFL) & O_ACCMODE) == O_RDONLY;
  return {};
}

bool HomeFile::isSameAs(int other) const {
  struct stat theirs = {};
  return ::fstat(other, &theirs) == 0 && theirs.st_dev == facts.st_dev &&
         theirs.st_ino == facts.st_ino && theirs.st_size == facts.st_size &&
         isWatched == ((::fcntl(other, F_GETFL) & O_ACCMODE) == O_RDONLY) &&
         (!isWatched || std::memcmp(&theirs.st_mtim, &facts.st_mtim, sizeof facts.st_mtim) == 0);
}

Status HomeFile::grow(uint64_t bytes) {
  struct statvfs disk = {};
  if (::fstatvfs(descriptor, &disk) == 0 && disk.f_blocks > 0 &&
      bytes > uint64_t{disk.f_bavail} * disk.f_frsize)
    return Status::error(BERTH_FILE_ERROR,
                         "%s needs %" PRIu64 " bytes, but the disk has only %" PRIu64 " free",
                         name.c_str(), bytes, uint64_t{disk.f_bavail} * disk.f_frsize);
  if (int error =
          bytes ? ::posix_fallocate(descriptor, facts.st_size, static_cast<off_t>(bytes)) : 0)
    return fail("find room for", error);
  facts.st_size += static_cast<off_t>(bytes);
  return {};
}

Status HomeFile::read(uint64_t offset, void *outData, size_t bytes) const {
  size_t done = 0;
  for (ssize_t count = 1; done < bytes && count != 0;) {
    count = ::pread(descriptor, static_cast<char *>(outData) + done, bytes - done,
                    static_cast<off_t>(offset + done));
    if (count >= 0)
      done += static_cast<size_t>(count);
    else if (errno != EINTR)
      return fail("read", errno);
  }
  // A writer sets the time before it changes any byte.
  if (done < bytes || (isWatched && !isSameAs(descriptor)))
    return Status::error(BERTH_FILE_ERROR, "%s has changed since the model began to read from it",
                         name.c_str());
  return {};
}

Status HomeFile::write(uint64_t offset, const void *data, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    ssize_t count = ::pwrite(descriptor, static_cast<const char *>(data) + done, bytes - done,
                             static_cast<off_t>(offset + done));
    if (count >= 0)
      done += static_cast<size_t>(count);
    else if (errno != EINTR)
      return fail("write", errno);
  }
  return {};
}

} // namespace berth::runtime
