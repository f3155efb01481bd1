// Traffic: how long the link between spaces is busy, and on whose account.

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/ADT/MapVector.h"

namespace berth::schedule {

struct Traffic {
  Traffic() = default;
  Traffic(std::pair<mlir::Attribute, double> one) { byBinding.insert(one); }

  void add(const Traffic &other, double times = 1) {
    for (auto [binding, own] : other.byBinding)
      byBinding[binding] += times * own;
  }

  double seconds() const { return llvm::sum_of(llvm::make_second_range(byBinding)); }

  /// The tensors of the step are all under null.
  llvm::MapVector<mlir::Attribute, double> byBinding;
};

} // namespace berth::schedule
