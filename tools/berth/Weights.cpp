#include "tools/berth/Weights.h"

#include "compiler/Errors.h"
#include "compiler/report/Wording.h"
#include "dialects/Names.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/ADT/StringExtras.h"

using llvm::Error;
using llvm::StringRef;

namespace berth::driver {
namespace {

/// Under any of its names. Codes are also made from the weight that they stand for.
bool holds(const runtime::Shards &files, const berth_tensor_info &tensor) {
  auto isStored = [&](StringRef name) {
    return files.find(name) || (name.consume_back("_codes") && files.find(name));
  };
  return isStored(tensor.name) ||
         llvm::any_of(llvm::ArrayRef(tensor.aliases, tensor.alias_count), isStored);
}

Error requireInitializers(const training::LoadedModel &model) {
  for (const berth_tensor_info *tensor : model.tensors())
    if (tensor->role & BERTH_ROLES_WEIGHTS && tensor->bytes && !tensor->has_initializer)
      return makeError("{0} '{1}' ({2}) has no initializer; give its value with --weights",
                       runtime::roleName(tensor->role), tensor->name, runtime::typeText(*tensor));
  return Error::success();
}

} // namespace

Error Weights::open() {
  for (const std::string &path : options.paths)
    BERTH_CHECK(toError(files.emplace_back().open(path.c_str())));
  return Error::success();
}

Error Weights::loadInto(training::LoadedModel &model, bool resumes) const {
  if (files.empty())
    return resumes ? Error::success() : requireInitializers(model);
  berth_roles roles = resumes ? BERTH_ROLE_FROZEN : BERTH_ROLES_WEIGHTS;
  roles &= ~externalRoles();
  berth_load_mode mode = BERTH_LOAD_PARTIAL;
  if (options.ignoresExtra)
    mode |= BERTH_LOAD_IGNORE_EXTRA;
  for (auto [path, file] : llvm::zip(options.paths, files)) {
    if (options.maps)
      BERTH_CHECK(BERTH_CALL(model, berth_model_map, path.c_str(), mode));
    // The file may hold nothing beside what is mapped, or what a checkpoint will replace.
    auto isWanted = [&](const berth_tensor_info *tensor) {
      return tensor->role & roles && holds(file, *tensor);
    };
    bool loads = roles == BERTH_ROLES_WEIGHTS || llvm::any_of(model.tensors(), isWanted);
    BERTH_CHECK(BERTH_CALL(model, berth_model_load, path.c_str(), loads ? roles : 0, mode));
  }

  auto lacked = llvm::filter_to_vector(model.tensors(), [&](const berth_tensor_info *tensor) {
    return tensor->role & roles & ~BERTH_ROLE_BUFFER &&
           llvm::none_of(files, [&](const runtime::Shards &file) { return holds(file, *tensor); });
  });
  if (!lacked.empty())
    llvm::outs() << llvm::formatv("'{0}' {1} {2}, such as '{3}', so initializers stand in\n",
                                  llvm::join(options.paths, "' and '"),
                                  files.size() == 1 ? "lacks" : "lack",
                                  report::countText(std::ssize(lacked), "parameter", "parameters"),
                                  printable(lacked.front()->name));
  return Error::success();
}

} // namespace berth::driver
