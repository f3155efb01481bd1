#include "compiler/source/TextFile.h"

#include "compiler/Sizes.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"

namespace fs = llvm::sys::fs;

namespace berth::source {

// In pieces, since a pipe has no size to check beforehand.
llvm::Expected<std::string> readToEnd(fs::file_t file) {
  std::string bytes;
  std::vector<char> piece(size_t{64} << 10);
  for (size_t count = 0;; bytes.append(piece.data(), count)) {
    if (llvm::Error error = fs::readNativeFile(file, piece).moveInto(count))
      return error;
    if (count == 0)
      return bytes;
    if (std::cmp_greater(bytes.size() + count, maxTextBytes))
      return llvm::createStringError("it is larger than the limit of " + formatSize(maxTextBytes));
  }
}

llvm::Expected<std::string> readBytes(llvm::StringRef path) {
  if (path == standardInput)
    return readToEnd(fs::getStdinHandle());
  llvm::Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file)
    return llvm::errorCodeToError(llvm::errorToErrorCode(file.takeError()));
  llvm::scope_exit close([&] { std::ignore = fs::closeFile(*file); });
  return readToEnd(*file);
}

llvm::Expected<std::string> asText(std::string bytes) {
  if (llvm::hasUTF16ByteOrderMark(llvm::ArrayRef(bytes.data(), bytes.size())) ||
      bytes.find('\0') != std::string::npos)
    return llvm::createStringError("it is not UTF-8 text; if it is in UTF-16, save it as UTF-8");
  if (llvm::StringRef mark = "\xef\xbb\xbf"; bytes.starts_with(mark))
    bytes.erase(0, mark.size());
  return bytes;
}

llvm::Expected<std::string> readTextFile(llvm::StringRef path) {
  llvm::Expected<std::string> bytes = readBytes(path);
  return bytes ? asText(std::move(*bytes)) : bytes.takeError();
}

} // namespace berth::source
