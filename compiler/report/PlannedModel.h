// A finished plan, with all that is known about it.

#pragma once

#include "compiler/report/Journal.h"

namespace berth::report {

struct PlannedModel {
  /// The module's locations point into it.
  std::unique_ptr<Journal> journal;
  mlir::OwningOpRef<mlir::ModuleOp> module;
  MemoryReport report;
  /// Whether any parameter was trainable before the options changed which are.
  bool trainsAsWritten = true;
};

} // namespace berth::report
