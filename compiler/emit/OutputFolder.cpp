// Puts a project's files on disk.

#include "compiler/emit/OutputFolder.h"

#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

#include <filesystem>

namespace fs = std::filesystem;

namespace berth::emit {
namespace {

llvm::Error cannotWrite(const fs::path &path, std::error_code error) {
  return llvm::createStringError("cannot write '" + path.string() + "': " + error.message());
}

std::optional<std::string> textOf(const fs::path &path) {
  auto file = llvm::MemoryBuffer::getFile(path.string());
  return file ? std::optional((*file)->getBuffer().str()) : std::nullopt;
}

bool isGenerated(llvm::StringRef text) { return text.split('\n').first.contains(generatedMark); }

/// `-o .` must not cost a user their own files. The runtime's bear no mark, so they count as
/// generated if the CMakeLists.txt beside them does, which is the first of `files`.
llvm::Error checkReplaceable(const fs::path &folder, llvm::ArrayRef<SourceFile> files) {
  bool isOurs = isGenerated(textOf(folder / files.front().path).value_or(""));
  for (const SourceFile &file : files) {
    std::optional<std::string> old = textOf(folder / file.path);
    if (old && old != file.text && !(isGenerated(file.text) ? isGenerated(*old) : isOurs))
      return llvm::createStringError("will not replace '" + (folder / file.path).string() +
                                     "', which Berth did not generate; choose another folder");
  }
  return llvm::Error::success();
}

/// An earlier, larger plan may have had more files of kernels.
void removeStaleKernels(const fs::path &folder, const Project &project) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    std::string name = it->path().filename();
    if (name.starts_with(project.options.name + "_kernels") &&
        llvm::none_of(project.model, [&](const SourceFile &file) { return file.path == name; }) &&
        isGenerated(textOf(it->path()).value_or("")))
      fs::remove(it->path(), error);
  }
}

} // namespace

llvm::Error writeFiles(llvm::StringRef folder, llvm::ArrayRef<SourceFile> files) {
  for (const SourceFile &file : files) {
    fs::path path = fs::path(folder.str()) / file.path;
    std::error_code error;
    fs::create_directories(path.parent_path(), error);
    if (error)
      return cannotWrite(path, error);
    llvm::raw_fd_ostream out(path.string(), error);
    if (error)
      return cannotWrite(path, error);
    out << file.text;
    out.close();
    error = out.error();
    out.clear_error();
    if (error)
      return cannotWrite(path, error);
  }
  return llvm::Error::success();
}

llvm::Error writeProject(llvm::StringRef folderName, const Project &project) {
  std::vector<SourceFile> files = {emitCMakeLists(project)};
  llvm::append_range(files, project.model);
  llvm::append_range(files, project.runtime());
  fs::path folder = folderName.str();
  if (llvm::Error error = checkReplaceable(folder, files))
    return error;
  llvm::erase_if(files, [&](const SourceFile &f) { return textOf(folder / f.path) == f.text; });

  std::error_code error;
  bool isNew = fs::create_directories(folder, error);
  llvm::SmallString<128> staging;
  if (!error)
    error =
        llvm::sys::fs::createUniqueDirectory((fs::absolute(folder) / ".berth").string(), staging);
  if (error)
    return cannotWrite(folder, error);
  llvm::scope_exit cleanUp([&] {
    std::error_code ignored;
    fs::remove_all(isNew ? folder : fs::path(staging.c_str()), ignored);
  });

  if (llvm::Error failure = writeFiles(staging, files))
    return failure;
  for (const SourceFile &file : files) {
    fs::path path = folder / file.path;
    fs::create_directories(path.parent_path(), error);
    if (!error)
      fs::rename(fs::path(staging.c_str()) / file.path, path, error);
    if (error)
      return cannotWrite(path, error);
  }
  isNew = false;
  removeStaleKernels(folder, project);
  return llvm::Error::success();
}

} // namespace berth::emit
