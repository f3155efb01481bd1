#include "passes/rows/RowMasks.h"

#include "dialects/graph/Entry.h"
#include "dialects/graph/Formulas.h"

using namespace mlir;

namespace berth::rows {

using graph::Expr;
using graph::ExprBuilder;

static int64_t keyOf(Value value) { return reinterpret_cast<intptr_t>(value.getImpl()); }

AnyOf unite(const AnyOf &x, const AnyOf &y) {
  AnyOf both;
  std::ranges::set_union(x, y, std::back_inserter(both));
  return both;
}

RowMasks::RowMasks(func::FuncOp entry) {
  for (BlockArgument input : entry.getArguments())
    if (!entry.getArgAttr(input.getArgNumber(), graph::wrtAttribute))
      given.insert(input);
  fromInputs = given;
  SmallVector<const Atom *> sizes = bounded::atomsIn(entry.getArgumentTypes());
  auto isComputed = [&](const Atom *atom) {
    return atom->kind == Atom::Kind::Symbol && !llvm::is_contained(sizes, atom);
  };
  for (Operation &op : entry.front()) {
    if (!isPure(&op) || isa<graph::ReadOp>(op) || op.hasTrait<graph::Contraction>() ||
        !llvm::all_of(op.getOperands(), [&](Value x) { return isGiven(x); }) ||
        llvm::any_of(bounded::atomsIn(&op), isComputed))
      continue;
    given.insert_range(op.getResults());
    if (llvm::any_of(op.getOperands(), [&](Value x) { return followsFromInputs(x); }))
      fromInputs.insert_range(op.getResults());
  }
}

unsigned RowMasks::comparison(Value numbers, int64_t number, bool equals) {
  return numberOf({Kind::Comparison, {keyOf(numbers), number, equals}, {}}, [=](ExprBuilder &b) {
    return compare(equals ? graph::Predicate::eq : graph::Predicate::ne, b.of(numbers),
                   static_cast<double>(number));
  });
}

unsigned RowMasks::padded(const AnyOf &inner, Size rows, Size taken, Size start, Size whole) {
  Key key = {Kind::Padded, {rows.key(), taken.key(), start.key(), whole.key()}, inner};
  return numberOf(key, [=, this](ExprBuilder &b) {
    Expr mask = buildOrAll(inner, rows, b).reshape({rows / taken, taken});
    return mask.make<graph::PadOp>(Value(mask), 1, start, whole - start - taken);
  });
}

unsigned RowMasks::pointedAt(const AnyOf &inner, const simplify::Selection &gathered, Size run) {
  Key key = {Kind::PointedAt,
             {keyOf(gathered.indices), gathered.rows.key(), gathered.groups.key(), run.key()},
             inner};
  return numberOf(key, [=, this](ExprBuilder &b) {
    Size groups = gathered.groups;
    Expr indices = b.of(gathered.indices).reshape({groups, gathered.count / groups});
    Expr rows = indices + indices.positions(0) * indices.number(gathered.rows / groups);
    Value runs = (rows / rows.number(run)).reshape(gathered.count);
    Expr votes = buildOrAll(inner, gathered.count, b).cast(b.getI64Type());
    Value none = votes.filled(0, gathered.rows / run);
    return votes.make<graph::ScatterAddOp>(none, runs, Value(votes), 0) != 0;
  });
}

unsigned RowMasks::upToLast(const AnyOf &inner, Size sequences) {
  // Doing it twice changes nothing, so every layer of a decoder gets the same number.
  Key key = {Kind::UpToLast, {sequences.key()}, {}};
  auto &[kind, sizes, plain] = key;
  for (unsigned number : inner) {
    const auto &[ownKind, ownSizes, ownInner] = formulas[number].first;
    plain = unite(plain, ownKind == kind && ownSizes == sizes ? ownInner : AnyOf{number});
  }
  return numberOf(key, [sequences, plain = plain, this](ExprBuilder &b) {
    Expr mask = build(plain, b);
    mask = mask.reshape({sequences, elementsOf(mask) / sequences});
    Expr positions = mask.positions(1);
    return positions <= select(mask, positions, -1).along<graph::MaxOp>(1);
  });
}

bool RowMasks::isConstant(const AnyOf &masks) const {
  return llvm::all_of(masks, [&](unsigned number) {
    const auto &[kind, sizes, inner] = formulas[number].first;
    return kind == Kind::Padded && isConstant(inner);
  });
}

Expr RowMasks::build(const AnyOf &masks, ExprBuilder &b) const {
  Expr any;
  for (unsigned number : masks) {
    Expr own = formulas[number].second(b);
    own = own.reshape(elementsOf(own));
    any = any.isNull() ? own : any | own;
  }
  return any;
}

Expr RowMasks::buildOrAll(const AnyOf &masks, Size rows, ExprBuilder &b) const {
  return masks.empty() ? b.filled(TensorType::get(rows, b.getI1Type()), 1) : build(masks, b);
}

unsigned RowMasks::numberOf(const Key &key, Formula formula) {
  auto [known, isNew] = numbered.try_emplace(key, formulas.size());
  if (isNew)
    formulas.emplace_back(key, std::move(formula));
  return known->second;
}

} // namespace berth::rows
