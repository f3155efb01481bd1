// The plan dialect: its ops, types and attributes.

#pragma once

#include "dialects/Tensors.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/plan/PlanDialect.h.inc"
#include "dialects/plan/PlanEnums.h.inc"
#include "dialects/plan/PlanInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/plan/PlanTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/plan/PlanAttributes.h.inc"

#define GET_OP_CLASSES
#include "dialects/plan/PlanOps.h.inc"

namespace berth::plan {

inline constexpr llvm::StringLiteral alignmentAttribute = "plan.alignment";
inline constexpr llvm::StringLiteral kindAttribute = "plan.kind";
inline constexpr llvm::StringLiteral inputsAttribute = "plan.inputs";
inline constexpr llvm::StringLiteral outputsAttribute = "plan.outputs";
inline constexpr llvm::StringLiteral accumulateAttribute = "plan.accumulate";
inline constexpr llvm::StringLiteral bucketsAttribute = "plan.buckets";
inline constexpr llvm::StringLiteral dataParallelAttribute = "plan.data_parallel";
inline constexpr llvm::StringLiteral redoneAttribute = "plan.redone";
inline constexpr llvm::StringLiteral forwardAttribute = "plan.forward";
/// On a check: what its failure means, if that is not an index out of range.
inline constexpr llvm::StringLiteral messageAttribute = "plan.message";
inline constexpr llvm::StringLiteral loopsAttribute = "plan.loops";
inline constexpr llvm::StringLiteral secondsAttribute = "plan.seconds";
inline constexpr llvm::StringLiteral arenaBytesAttribute = "plan.arena_bytes";

/// Whether a view covers `tensor` exactly, in row-major order.
bool isWhole(ViewAttr view, mlir::Type tensor);

} // namespace berth::plan
