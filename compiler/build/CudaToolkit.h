// CudaToolkit: where NVIDIA's compiler and libraries lie, in a toolkit or in pip's wheels.

#pragma once

#include "compiler/build/Compiler.h"

namespace berth::build {

struct CudaToolkit {
  /// Wheels come before the system's, since a process with PyTorch can load only those libraries.
  static llvm::Expected<CudaToolkit> find();
  /// Adds cuDNN, or warns that it is missing.
  void addCudnn();

  Compiler nvcc;
  std::vector<std::string> cudnnFlags = {};
  std::vector<std::string> linkFlags = {};
};

} // namespace berth::build
