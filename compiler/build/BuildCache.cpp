#include "compiler/build/BuildCache.h"

#include "compiler/Errors.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/CachePruning.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

using llvm::StringRef;

namespace berth::build {
namespace {

std::string digest(StringRef bytes) {
  return llvm::toHex(llvm::BLAKE3::hash<16>(llvm::arrayRefFromStringRef(bytes)), true);
}

/// Empty if the file cannot be read.
std::string checksumOf(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path, false, false);
  return file ? digest((*file)->getBuffer()) : "";
}

bool holds(int descriptor, StringRef checksum) {
  std::string text(checksum.size(), '\0');
  return !checksum.empty() && pread(descriptor, text.data(), text.size(), 0) > 0 &&
         text == checksum;
}

llvm::Error cannotUse(StringRef folder, std::error_code error) {
  return makeError("cannot use '{0}' as the build cache: {1}; set BERTH_CACHE_DIR to a folder "
                   "that can be written",
                   folder, error.message());
}

} // namespace

std::string hashTexts(llvm::ArrayRef<std::string> texts) {
  return digest(llvm::join(llvm::map_range(texts, digest), ""));
}

llvm::Expected<BuildCache> BuildCache::open() {
  llvm::SmallString<128> folder;
  if (const char *chosen = std::getenv("BERTH_CACHE_DIR"); chosen && *chosen)
    folder = chosen;
  else if (llvm::sys::path::cache_directory(folder))
    llvm::sys::path::append(folder, "berth");
  else
    return makeError("there is no home folder for the build cache; set BERTH_CACHE_DIR");
  llvm::sys::path::append(folder, "berth-builds");

  std::error_code error = llvm::sys::fs::make_absolute(folder);
  // Whoever can write here chooses the code that this user runs.
  if (!error)
    error = llvm::sys::fs::create_directories(folder, true, llvm::sys::fs::owner_all);
  if (error)
    return cannotUse(folder, error);
  return BuildCache(folder.str().str());
}

llvm::Error BuildCache::ensure(StringRef name,
                               llvm::function_ref<llvm::Error(StringRef)> make) const {
  std::string path = pathOf(name);
  int record = ::open((path + ".sum").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644);
  if (record < 0)
    return cannotUse(folder, llvm::errnoAsErrorCode());
  llvm::scope_exit unlock([&] { close(record); });
  // The lock only saves work: where there are none, the last whole file wins.
  llvm::sys::RetryAfterSignal(-1, flock, record, LOCK_EX);

  if (holds(record, checksumOf(path))) {
    futimens(record, nullptr);
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return llvm::Error::success();
  }

  llvm::SmallString<128> draft;
  llvm::sys::fs::createUniquePath(pathOf("draft-%%%%%%%%%%%%-") + name, draft, false);
  llvm::scope_exit discard([&] { unlink(draft.c_str()); });
  if (llvm::Error error = make(draft))
    return error;
  std::string checksum = checksumOf(draft);
  if (std::error_code error = llvm::sys::fs::rename(draft, path))
    return cannotUse(folder, error);
  if (pwrite(record, checksum.data(), checksum.size(), 0) < 0)
    return cannotUse(folder, llvm::errnoAsErrorCode());
  return llvm::Error::success();
}

void BuildCache::prune() const {
  // By age alone. Drafts of builds that were interrupted go too.
  llvm::pruneCache(folder, {.Interval = std::chrono::days(1),
                            .Expiration = std::chrono::days(30),
                            .MaxSizePercentageOfAvailableSpace = 0,
                            .MaxSizeFiles = 0});
}

} // namespace berth::build
