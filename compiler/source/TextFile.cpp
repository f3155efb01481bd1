#include "compiler/source/TextFile.h"

#include "compiler/Sizes.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/ConvertUTF.h"
#include "llvm/Support/FileSystem.h"

namespace fs = llvm::sys::fs;

namespace berth::source {
namespace {

/// In pieces, since a pipe has no size to check beforehand.
llvm::Expected<std::string> readBytes(llvm::StringRef path) {
  llvm::Expected<fs::file_t> file = fs::openNativeFileForRead(path);
  if (!file)
    return llvm::errorCodeToError(llvm::errorToErrorCode(file.takeError()));
  llvm::scope_exit close([&] { std::ignore = fs::closeFile(*file); });
  std::string bytes;
  std::vector<char> piece(size_t{64} << 10);
  for (size_t count = 0;; bytes.append(piece.data(), count)) {
    if (llvm::Error error = fs::readNativeFile(*file, piece).moveInto(count))
      return error;
    if (count == 0)
      return bytes;
    if (std::cmp_greater(bytes.size() + count, maxTextBytes))
      return llvm::createStringError("it is larger than the limit of " + formatSize(maxTextBytes));
  }
}

} // namespace

llvm::Expected<std::string> readTextFile(llvm::StringRef path) {
  llvm::Expected<std::string> text = readBytes(path);
  if (!text)
    return text;
  if (llvm::hasUTF16ByteOrderMark(llvm::ArrayRef(text->data(), text->size())) ||
      text->find('\0') != std::string::npos)
    return llvm::createStringError("it is not UTF-8 text; if it is in UTF-16, save it as UTF-8");
  if (llvm::StringRef mark = "\xef\xbb\xbf"; text->starts_with(mark))
    text->erase(0, mark.size());
  return text;
}

} // namespace berth::source
