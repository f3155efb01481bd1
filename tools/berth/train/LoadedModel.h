// LoadedModel: a built library in this process, and one model of its program. The library's runtime
// is its own and not this program's, so each function of the C API is looked up in it.

#pragma once

#include "compiler/build/Signature.h"
#include "runtime/berth.h"
#include "tools/berth/Arguments.h"

#include "llvm/Support/Error.h"

#include <vector>

/// Calls a function of the C API on a LoadedModel's model, and gives an llvm::Error.
#define BERTH_CALL(loaded, function, ...)                                                          \
  (loaded).call<decltype(function)>(#function __VA_OPT__(, ) __VA_ARGS__)

namespace berth::driver::training {

using Extents = llvm::SmallVector<int64_t, 4>;

class LoadedModel {
public:
  LoadedModel() = default;
  LoadedModel(const LoadedModel &) = delete;
  LoadedModel &operator=(const LoadedModel &) = delete;
  ~LoadedModel();

  /// `name` is the project's.
  llvm::Error open(const std::string &library, const std::string &name);
  llvm::Error create(const Arguments &arguments);

  const berth_program &compiled() const { return *program; }
  llvm::ArrayRef<const berth_tensor_info *> tensors() const { return tensorList; }
  /// Null if there is none.
  const berth_tensor_info *find(const char *name) const;
  llvm::ArrayRef<const berth_size_info *> sizes() const { return sizeList; }
  /// Null if there is none.
  const berth_size_info *findSize(llvm::StringRef name) const;
  /// At the sizes that are set.
  llvm::Expected<Extents> shapeOf(const build::Port &port);

  /// The value of a tensor of one floating-point or boolean element.
  llvm::Expected<double> readNumber(const berth_tensor_info &tensor);
  llvm::Error writeNumber(const char *name, double value);
  /// Empty if there is none.
  llvm::StringRef metadata(const std::string &key) const;

  template <typename Function, typename... Values>
  llvm::Error call(const char *name, Values... values) {
    return check(import<Function>(name)(model, values...));
  }

private:
  template <typename Function>
  Function *import(const char *name) const {
    return reinterpret_cast<Function *>(symbol(name));
  }
  void *symbol(const char *name) const;
  llvm::Error check(berth_status status) const;

  void *handle = nullptr;
  const berth_program *program = nullptr;
  berth_model *model = nullptr;
  std::vector<const berth_tensor_info *> tensorList;
  std::vector<const berth_size_info *> sizeList;
};

} // namespace berth::driver::training
