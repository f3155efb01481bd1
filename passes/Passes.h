// Declares every pass. A pass's own file defines GEN_PASS_DEF_NAME first, and gets its base class.

#pragma once

#include "dialects/graph/GraphOps.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Options.h"
#include "passes/Stage.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Pass/Pass.h"

namespace berth {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "passes/Passes.h.inc"

} // namespace berth
