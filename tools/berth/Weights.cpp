#include "tools/berth/Weights.h"

#include "compiler/Errors.h"
#include "compiler/report/Wording.h"
#include "dialects/Names.h"
#include "runtime/checkpoints/Checkpoint.h"
#include "runtime/checkpoints/WeightFile.h"
#include "runtime/files/TensorInfo.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"

using llvm::Error;

namespace berth::driver {
namespace {

using Tensors = std::vector<const berth_tensor_info *>;

Error requireInitializers(const training::LoadedModel &model) {
  for (const berth_tensor_info *tensor : model.tensors())
    if (tensor->role & BERTH_ROLES_WEIGHTS && tensor->bytes && !tensor->has_initializer)
      return makeError("{0} '{1}' ({2}) has no initializer; give its value with --weights",
                       runtime::roleName(tensor->role), tensor->name, runtime::typeText(*tensor));
  return Error::success();
}

/// Those of the roles that the file fills. A quantized weight is there with its codes and scales.
Error findFilled(const berth_program &program, llvm::ArrayRef<runtime::Layout> layouts,
                 const char *path, berth_roles roles, Tensors &outFilled) {
  runtime::WeightFile file;
  Tensors all = runtime::loadableTensors(program);
  BERTH_CHECK(toError(file.open(path)));
  BERTH_CHECK(toError(file.recognize(layouts, all)));
  for (const berth_tensor_info *tensor : all) {
    std::optional<runtime::StoredValue> value;
    if (tensor->role & roles)
      BERTH_CHECK(toError(file.find(*tensor, runtime::shapeOf(*tensor), value)));
    if (value)
      outFilled.push_back(tensor);
  }
  for (const runtime::QuantizedWeight &weight : program.quantizedWeights)
    if (llvm::is_contained(outFilled, &weight.source.info))
      outFilled.insert(outFilled.end(), {&program.bindings[weight.codes].info,
                                         &program.bindings[weight.scales].info});
  return Error::success();
}

} // namespace

Error Weights::open() {
  for (const std::string &path : options.paths)
    BERTH_CHECK(toError(runtime::WeightFile().open(path.c_str())));
  return Error::success();
}

Error Weights::loadInto(training::LoadedModel &model, bool resumes) const {
  if (options.paths.empty())
    return resumes ? Error::success() : requireInitializers(model);
  berth_roles roles = resumes ? BERTH_ROLE_FROZEN : BERTH_ROLES_WEIGHTS;
  berth_load_mode mode = BERTH_LOAD_PARTIAL | (options.maps ? BERTH_LOAD_MAP : 0) |
                         (options.ignoresExtra ? BERTH_LOAD_IGNORE_EXTRA : 0);
  std::vector<runtime::Layout> layouts;
  BERTH_CHECK(toError(parseLayouts(model.compiled().layouts, layouts)));

  std::vector<const char *> paths;
  llvm::DenseSet<const berth_tensor_info *> filled;
  for (const std::string &path : options.paths) {
    Tensors own;
    BERTH_CHECK(findFilled(model.compiled(), layouts, path.c_str(), roles, own));
    filled.insert_range(own);
    // A file that holds only what the checkpoint will replace is just checked.
    if (resumes && own.empty())
      BERTH_CHECK(BERTH_CALL(model, berth_model_load, path.c_str(), 0, mode));
    else
      paths.push_back(path.c_str());
  }
  if (paths.empty())
    return Error::success();
  BERTH_CHECK(BERTH_CALL(model, berth_model_load_files, paths.data(), paths.size(), roles, mode));

  Tensors lacked;
  llvm::copy_if(model.tensors(), std::back_inserter(lacked), [&](const berth_tensor_info *tensor) {
    return tensor->role & roles & ~BERTH_ROLE_BUFFER && tensor->has_initializer &&
           !filled.contains(tensor);
  });
  if (!lacked.empty())
    llvm::outs() << llvm::formatv("'{0}' {1} {2}, such as '{3}', so initializers stand in\n",
                                  llvm::join(options.paths, "' and '"),
                                  options.paths.size() == 1 ? "lacks" : "lack",
                                  report::countText(std::ssize(lacked), "parameter", "parameters"),
                                  printable(lacked.front()->name));
  return Error::success();
}

Error Weights::checkAdapterFolder(const training::LoadedModel &model,
                                  const TrainOptions &train) const {
  std::vector<runtime::Layout> layouts;
  const runtime::Layout *layout = nullptr;
  BERTH_CHECK(toError(parseLayouts(model.compiled().layouts, layouts)));
  BERTH_CHECK(toError(findAdapter(layouts, layout)));
  for (const berth_tensor_info *tensor : model.tensors())
    if (tensor->role == BERTH_ROLE_TRAINABLE && !layout->weights.contains(tensor->name) &&
        train.save.empty())
      return makeError("'{0}' trains, but is no part of the adapter, so --save-adapter would lose "
                       "it; add --save, or freeze it",
                       printable(tensor->name));

  const char *folder = train.saveAdapter.c_str();
  // NOLINTNEXTLINE(bugprone-unchecked-optional-access)
  std::string path = train.saveAdapter + "/" + layout->adapter->weightsFile;
  for (const std::string &given : options.paths)
    if (llvm::sys::fs::equivalent(given, folder) || llvm::sys::fs::equivalent(given, path))
      return makeError("--save-adapter would replace '{0}', which is given as --weights; name "
                       "another folder",
                       given);
  if (!runtime::isAbsentOrEmpty(path.c_str()) && !train.overwrites && train.resume.empty())
    return makeError("--save-adapter would replace '{0}'; name another folder, or add --overwrite",
                     path);
  BERTH_CHECK(toError(runtime::makeFolder(folder)));
  return toError(runtime::AtomicFile().open(path.c_str()));
}

} // namespace berth::driver
