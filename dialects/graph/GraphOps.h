// The graph dialect: its ops, attributes and interfaces.

#pragma once

#include "dialects/Tensors.h"
#include "dialects/graph/AxisSignature.h"
#include "dialects/graph/ElementBuilder.h"
#include "dialects/graph/Expr.h"
#include "dialects/graph/RoutineCall.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace berth::graph {

/// Marks an op that only passes may create.
template <typename Op>
class Internal : public mlir::OpTrait::TraitBase<Op, Internal> {};

/// Marks an op that works on each element alone, with its operands broadcast to one shape.
template <typename Op>
class Broadcasting : public mlir::OpTrait::TraitBase<Op, Broadcasting> {};

/// Marks a sum of products, whose factors mixed precision rounds to 16 bits.
template <typename Op>
class Contraction : public mlir::OpTrait::TraitBase<Op, Contraction> {};

/// Marks a composite whose definition does not give its derivative.
template <typename Op>
class NoDerivative : public mlir::OpTrait::TraitBase<Op, NoDerivative> {};

/// Marks a composite or a routine that loses nothing by working on 16-bit floats as they are.
template <typename Op>
class KeepsHalves : public mlir::OpTrait::TraitBase<Op, KeepsHalves> {};

/// Each index must be in [0, bound), or be the one that is `allowed`.
struct IndexRange {
  mlir::Value indices;
  Size bound = 0;
  std::optional<int64_t> allowed = std::nullopt;
};

} // namespace berth::graph

#include "dialects/graph/GraphDialect.h.inc"
#include "dialects/graph/GraphEnums.h.inc"
#include "dialects/graph/GraphInterfaces.h.inc"

#define GET_ATTRDEF_CLASSES
#include "dialects/graph/GraphAttributes.h.inc"

#define GET_OP_CLASSES
#include "dialects/graph/GraphOps.h.inc"
