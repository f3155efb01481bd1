// Places: which bindings lie at one address.
//
// The variants of an entry never run at once, so their inputs, outputs and saved blocks of one name
// take turns in a place that is as large as the largest of them.

#pragma once

#include "dialects/plan/PlanOps.h"

#include "mlir/IR/BuiltinOps.h"

namespace berth::kernels {

/// On a binding of a variant: the name that it would have in the original entry.
inline constexpr llvm::StringLiteral placeAttribute = "plan.place";

inline mlir::StringAttr placeOf(plan::BindingOp binding) {
  auto place = binding->getAttrOfType<mlir::StringAttr>(placeAttribute);
  return place ? place : binding.getSymNameAttr();
}

class Places {
public:
  explicit Places(mlir::ModuleOp module) {
    for (auto binding : module.getOps<plan::BindingOp>()) {
      plan::BindingOp &host = hosts[placeOf(binding)];
      if (!host || bytesOf(binding.getType()) > bytesOf(host.getType()))
        host = binding;
    }
  }

  /// The first of the largest bindings in its place. Only hosts take room.
  plan::BindingOp hostOf(plan::BindingOp binding) const { return hosts.at(placeOf(binding)); }
  bool isHost(plan::BindingOp binding) const { return hostOf(binding) == binding; }

private:
  llvm::DenseMap<mlir::StringAttr, plan::BindingOp> hosts;
};

} // namespace berth::kernels
