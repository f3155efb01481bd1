// KernelNames: what generated code calls each kernel, after the first place that launches it.

#pragma once

#include "dialects/Origin.h"
#include "dialects/plan/PlanOps.h"

#include "mlir/IR/BuiltinOps.h"

namespace berth::emit {

class KernelNames {
public:
  explicit KernelNames(mlir::ModuleOp module);

  /// "h_0_mlp_fused_12", or for an op outside any module, "model_py_41_fused_12".
  std::string functionOf(mlir::StringAttr kernel) const;
  /// A line of C++, or nothing.
  std::string commentOn(mlir::StringAttr kernel) const;

private:
  llvm::DenseMap<mlir::StringAttr, Origin> origins;
};

} // namespace berth::emit
