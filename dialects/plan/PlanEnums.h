// The plan dialect's enums, for code that needs no more of it.

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/OpImplementation.h"

#include "dialects/plan/PlanEnums.h.inc"
