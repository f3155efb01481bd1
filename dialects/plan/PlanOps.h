// The plan dialect: its ops, types and attributes.

#pragma once

#include "dialects/Tensors.h"
#include "dialects/plan/PlanEnums.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "dialects/plan/PlanDialect.h.inc"
#include "dialects/plan/PlanInterfaces.h.inc"

#define GET_TYPEDEF_CLASSES
#include "dialects/plan/PlanTypes.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/plan/PlanAttributes.h.inc"

#define GET_OP_CLASSES
#include "dialects/plan/PlanOps.h.inc"

namespace berth::plan {

inline constexpr llvm::StringLiteral alignmentAttribute = "plan.alignment";
/// On the module: the name of the update's rule, which checkpoints record.
inline constexpr llvm::StringLiteral optimizerAttribute = "plan.optimizer";
/// On the function that becomes the update's entry.
inline constexpr llvm::StringLiteral accumulationAttribute = "plan.accumulation";
inline constexpr llvm::StringLiteral redoneAttribute = "plan.redone";
inline constexpr llvm::StringLiteral forwardAttribute = "plan.forward";
/// On a check: what its failure means, if that is not an index out of range.
inline constexpr llvm::StringLiteral messageAttribute = "plan.message";
/// On a boundary of a split entry: the `loops` of the backward that starts there.
inline constexpr llvm::StringLiteral loopsAttribute = "plan.loops";

inline constexpr llvm::StringLiteral ranksAttribute = "plan.ranks";
inline constexpr llvm::StringLiteral pieceAttribute = "plan.piece";
/// On state, an argument or a result of i8, until it is bound: users see it as ui8.
inline constexpr llvm::StringLiteral unsignedAttribute = "plan.unsigned";

inline constexpr llvm::StringLiteral sizesAttribute = "plan.sizes";
inline constexpr llvm::StringLiteral countsAttribute = "plan.counts";
inline constexpr llvm::StringLiteral iterationsAttribute = "plan.iterations";

/// The symbols that callers set.
llvm::ArrayRef<Size> givenSizes(mlir::ModuleOp module);
/// The symbols whose values a kernel takes as its last operands.
llvm::ArrayRef<Size> countsOf(mlir::Operation *kernel);
/// Gives a kernel that has none those operands.
void addCounts(KernelOpInterface kernel, llvm::ArrayRef<Size> counts);

/// Of an op in a fused kernel; empty if it has none.
llvm::ArrayRef<Size> stridesIn(mlir::Operation *op);

/// Whether a view covers `tensor` exactly, in row-major order.
bool isWhole(ViewAttr view, mlir::Type tensor);

} // namespace berth::plan
