// Needs: who in backward reads a forward value, and on the way to which gradients.

#pragma once

#include "compiler/report/Provenance.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth::report {

struct Need {
  /// The op whose backward reads it.
  const Site *reader = nullptr;
  /// If that reads it only through redone work: the last op of that work.
  const Site *through = nullptr;
  /// The first gradient that follows from the read, and how many do.
  mlir::StringAttr gradient;
  int64_t gradients = 0;
};

// Each takes a differentiated entry whose ops know their parts, before its optimizer is attached.

/// For what each save that backward reads holds, views aside.
llvm::DenseMap<mlir::Value, Need> needsOfSaves(mlir::func::FuncOp entry);

/// For each op of the model whose result a derivative needs, before saves are pruned.
llvm::DenseMap<const Site *, Need> needsOfSites(mlir::func::FuncOp entry);

/// For each op of the model that backward redoes: the largest saved tensor that it starts from, or
/// null if it takes only inputs, weights and random numbers.
llvm::DenseMap<const Site *, const Provenance *> sourcesOfRedone(mlir::func::FuncOp entry);

} // namespace berth::report
