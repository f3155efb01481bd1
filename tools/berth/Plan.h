// `berth plan`: the report, and the questions that follow from it.

#pragma once

#include "tools/berth/Arguments.h"

#include "mlir/IR/MLIRContext.h"

namespace berth {

/// False if the model could not be planned, which diagnostics have then said.
llvm::Expected<bool> answerQuestions(const Arguments &arguments, mlir::MLIRContext &context);

} // namespace berth
