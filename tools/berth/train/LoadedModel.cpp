#include "tools/berth/train/LoadedModel.h"

#include "compiler/Errors.h"
#include "runtime/abi/Halves.h"
#include "runtime/abi/Program.h"
#include "runtime/files/File.h"

#include "llvm/ADT/STLExtras.h"

#include <bit>
#include <dlfcn.h>

#define BERTH_IMPORT(function) import <decltype(function)>(#function)

using llvm::StringRef;

namespace berth::driver::training {

LoadedModel::~LoadedModel() {
  if (model)
    BERTH_IMPORT(berth_model_destroy)(model);
}

void *LoadedModel::symbol(const char *name) const { return dlsym(handle, name); }

llvm::Error LoadedModel::check(berth_status status) const {
  return status == BERTH_OK ? llvm::Error::success()
                            : llvm::createStringError(BERTH_IMPORT(berth_last_error)());
}

llvm::Error LoadedModel::open(const std::string &library, const std::string &name) {
  handle = dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return makeError("cannot load the built model: {0}", dlerror());
  program = import<const berth_program *()>((name + "_program").c_str())();
  while (const auto *tensor = BERTH_IMPORT(berth_program_tensor)(program, tensorList.size()))
    tensorList.push_back(tensor);
  while (const auto *size = BERTH_IMPORT(berth_program_size)(program, sizeList.size()))
    sizeList.push_back(size);
  return llvm::Error::success();
}

llvm::Error LoadedModel::create(const Arguments &arguments) {
  berth_options options = berth_default_options();
  options.seed = arguments.seed;
  options.external_roles = arguments.weights.maps ? BERTH_ROLE_FROZEN : 0;
  options.offload_folder = arguments.offloadFolder.c_str();
  if (program->offload == BERTH_SPACE_FILE)
    BERTH_CHECK(toError(runtime::makeFolder(options.offload_folder)));
  return check(BERTH_IMPORT(berth_model_create)(program, &options, &model));
}

const berth_tensor_info *LoadedModel::find(const char *name) const {
  return BERTH_IMPORT(berth_program_find_tensor)(program, name);
}

const berth_size_info *LoadedModel::findSize(StringRef name) const {
  auto found = llvm::find_if(sizeList, [&](const auto *size) { return name == size->name; });
  return found == sizeList.end() ? nullptr : *found;
}

llvm::Expected<Extents> LoadedModel::shapeOf(const build::Port &port) {
  Extents shape(port.bounds.size());
  BERTH_CHECK(BERTH_CALL(*this, berth_model_shape, port.name.c_str(), shape.data(), nullptr));
  return shape;
}

llvm::Expected<double> LoadedModel::readNumber(const berth_tensor_info &tensor) {
  uint64_t bits = 0;
  if (llvm::Error error = BERTH_CALL(*this, berth_model_read, tensor.name, &bits,
                                     std::min(tensor.bytes, sizeof bits)))
    return error;
  switch (tensor.dtype) {
  case BERTH_F64:
    return std::bit_cast<double>(bits);
  case BERTH_F32:
    return std::bit_cast<float>(static_cast<uint32_t>(bits));
  case BERTH_BF16:
    return widen(static_cast<Bf16>(bits));
  case BERTH_F16:
    return widen(static_cast<F16>(bits));
  default:
    return static_cast<double>(bits);
  }
}

llvm::Error LoadedModel::writeNumber(const char *name, double value) {
  return BERTH_CALL(*this, berth_model_write, name, &value, sizeof value);
}

StringRef LoadedModel::metadata(const std::string &key) const {
  const char *value = BERTH_IMPORT(berth_model_metadata)(model, key.c_str());
  return value ? value : "";
}

} // namespace berth::driver::training
