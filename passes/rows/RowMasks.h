// RowMasks: formulas for vectors of booleans that say which rows are live.
//
// Each follows from an entry's inputs alone, so that it can be computed before any of the work that
// it spares. Equal formulas get one number, and no op is made until one is built.

#pragma once

#include "dialects/graph/GraphOps.h"
#include "passes/simplify/Selection.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <functional>
#include <map>

namespace berth::rows {

/// The numbers of some masks, sorted. It is true where any of them is.
using AnyOf = std::vector<unsigned>;

AnyOf unite(const AnyOf &x, const AnyOf &y);

class RowMasks {
public:
  explicit RowMasks(mlir::func::FuncOp entry);

  /// Whether it needs no parameter, no random number and no computed size.
  bool isGiven(mlir::Value value) const { return given.contains(value); }
  /// Whether it is given, and may differ from call to call. Only such values make masks.
  bool followsFromInputs(mlir::Value value) const { return fromInputs.contains(value); }
  /// For a value that is made later, from one that does.
  void noteFollowsFromInputs(mlir::Value value) { fromInputs.insert(value); }

  /// Where `numbers` equals `number`, or else where it differs.
  unsigned comparison(mlir::Value numbers, int64_t number, bool equals);
  /// `inner` for the `taken` of each `whole` rows from `start` on, and false for the rest. An empty
  /// `inner`, here and below, is true everywhere.
  unsigned padded(const AnyOf &inner, Size rows, Size taken, Size start, Size whole);
  /// The runs of `run` rows into which one of the indices points where `inner` is true.
  unsigned pointedAt(const AnyOf &inner, const simplify::Selection &gathered, Size run);
  /// In each of `sequences`, the rows up to the last where `inner` is true.
  unsigned upToLast(const AnyOf &inner, Size sequences);

  bool isConstant(const AnyOf &masks) const;
  /// A vector with an element for each row.
  graph::Expr build(const AnyOf &masks, graph::ExprBuilder &b) const;

private:
  enum class Kind : uint8_t { Comparison, Padded, PointedAt, UpToLast };
  using Key = std::tuple<Kind, std::vector<int64_t>, AnyOf>;
  using Formula = std::function<graph::Expr(graph::ExprBuilder &)>;

  unsigned numberOf(const Key &key, Formula formula);
  graph::Expr buildOrAll(const AnyOf &masks, Size rows, graph::ExprBuilder &b) const;

  llvm::DenseSet<mlir::Value> given;
  llvm::DenseSet<mlir::Value> fromInputs;
  std::vector<std::pair<Key, Formula>> formulas;
  std::map<Key, unsigned> numbered;
};

} // namespace berth::rows
