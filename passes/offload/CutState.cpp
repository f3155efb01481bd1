// CutState: lets large tensors that wait outside the device pass through it in pieces.
//
//   %w = plan.read @w                      %w0 = plan.read @w at 0 {plan.piece}
//   %y = graph.gemm %x, %w          ->     %y0 = graph.gemm %x0, %w0
//                                          %w1 = plan.read @w at 4096 {plan.piece}
//                                          %y = graph.gemm %x1, %w1 plus %y0
//
// Expects: bindings sent away, and loops built.
// Ensures: the same results, but for the order of sums. A product, reduction or lookup reads such a
//   tensor a run of rows at a time, through any cheap ops between. An update goes through a weight
//   and all its state likewise, with as much of the gradient's work as serves only it. A use that
//   mixes rows in any other way still takes the whole.
// Method: pieces are written out, and not looped over, so that each has its own offset.

#define GEN_PASS_DEF_CUTSTATE
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/offload/Pieces.h"

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace berth::offload {
namespace {

using graph::Expr;
using stream::Cut;

bool isCheap(Operation *op) { return isa<graph::Pointwise, graph::ViewLike, graph::SaveOp>(op); }

/// What is written, without the copy that bind-entries made of it.
Value sourceOf(plan::WriteOp write) {
  auto copy = write.getValue().getDefiningOp<graph::CopyOp>();
  return copy ? copy.getInput() : write.getValue();
}

class Cutter {
public:
  Cutter(plan::EntryOp entry, const SymbolTable &symbols, int64_t limit)
      : entry(entry), symbols(symbols), limit(limit) {}

  void run() {
    llvm::MapVector<StringAttr, SmallVector<plan::WriteOp>> updates;
    for (auto write : entry.getOps<plan::WriteOp>()) {
      plan::BindingOp binding = bindingOf(write);
      updates[binding.getOwner() ? binding.getOwnerAttr() : binding.getSymNameAttr()].push_back(
          write);
    }
    for (SmallVector<plan::WriteOp> &writes : llvm::make_second_range(updates))
      cutUpdate(writes);
    eraseDeadOps(entry);
    for (Operation *op : collect<Operation *>(entry))
      follow(op);
    eraseDeadOps(entry);
  }

private:
  /// A value that cheap ops make from a large tensor, and the axis that its rows have become.
  struct Trail {
    Division division;
    int64_t axis;
  };

  plan::BindingOp bindingOf(auto op) const {
    return symbols.lookup<plan::BindingOp>(op.getBindingAttr().getAttr());
  }

  std::optional<Division> divisionOf(plan::BindingOp binding) const {
    return binding.isAway() ? Division::of(binding.getType(), limit) : std::nullopt;
  }

  /// The ops that serve only these writes, and cheap ones on state, which anything may repeat.
  static DenseSet<Operation *> workOf(ArrayRef<plan::WriteOp> writes) {
    DenseSet<Operation *> own(writes.begin(), writes.end());
    SmallVector<Operation *> unvisited(writes.begin(), writes.end());
    while (!unvisited.empty())
      for (Value operand : unvisited.pop_back_val()->getOperands())
        if (Operation *op = operand.getDefiningOp();
            op && (isa<graph::ViewLike>(op) ||
                   llvm::all_of(op->getUsers(), [&](Operation *x) { return own.contains(x); })))
          if (own.insert(op).second)
            unvisited.push_back(op);
    return own;
  }

  void cutUpdate(SmallVector<plan::WriteOp> &writes) {
    plan::WriteOp widest = *std::ranges::max_element(
        writes, {}, [](plan::WriteOp x) { return bytesOf(x.getValue()); });
    std::optional<Division> division = divisionOf(bindingOf(widest));
    if (!division)
      return;
    Operation *last = writes.back();
    llvm::erase_if(writes, [&](plan::WriteOp write) {
      return !division->fits(typeOf(write.getValue())) ||
             typeOf(write.getValue()) != bindingOf(write).getType();
    });
    DenseSet<Operation *> own = workOf(writes);
    auto isOwn = [&](Operation *op) { return own.contains(op); };
    for (int64_t row = 0; row < division->rows; row += division->step) {
      PieceBuilder piece(last, *division, row, isOwn);
      for (plan::WriteOp write : writes) {
        piece.b.setLoc(write.getLoc());
        Value source = sourceOf(write);
        int64_t offset = bytesOf(source) / boundsOf(source)[0] * piece.start(shapeOf(source)[0]);
        Value copy = graph::CopyOp::create(piece.b, Value(piece.of(source, 0)));
        plan::WriteOp::create(piece.b, write.getBinding(), offset, copy);
      }
    }
    for (plan::WriteOp write : writes)
      write.erase();
  }

  void follow(Operation *op) {
    if (auto read = dyn_cast<plan::ReadOp>(op)) {
      if (std::optional<Division> division = divisionOf(bindingOf(read));
          division && read.getType() == bindingOf(read).getType())
        trails[read] = {*division, 0};
      return;
    }
    for (OpOperand &operand : op->getOpOperands()) {
      auto found = trails.find(operand.get());
      if (found == trails.end() || op->getNumResults() != 1)
        continue;
      auto [division, axis] = found->second;
      auto gather = dyn_cast<graph::GatherOp>(op);
      if (gather && operand.getOperandNumber() == 0 && gather.getAxis() == axis)
        return cutLookup(gather, division);
      std::optional<Cut> cut = stream::cutAlong(operand, axis);
      if (!cut || !division.fits(cut->parts))
        continue;
      if (isCheap(op) && !cut->sums())
        trails[op->getResult(0)] = {division, cut->resultAxes.front()};
      else if (isFloat(op->getResult(0)))
        cutUse(op, *cut, division);
      return;
    }
  }

  /// Replaces an op by what `addPiece` makes of the result so far, which starts as `first`.
  void replace(Operation *op, Division division, Value first,
               function_ref<Value(PieceBuilder &, Value)> addPiece) {
    auto isOnTrail = [&](Operation *x) { return trails.contains(x->getResult(0)); };
    Value soFar = first;
    for (int64_t row = 0; row < division.rows; row += division.step) {
      PieceBuilder piece(op, division, row, isOnTrail);
      soFar = addPiece(piece, soFar);
    }
    graph::ExprBuilder b(op);
    op->getResult(0).replaceAllUsesWith(b.of(soFar).cast(getElementTypeOrSelf(op->getResult(0))));
  }

  void cutLookup(graph::GatherOp gather, Division division) {
    int64_t axis = gather.getAxis();
    replace(gather, division, {}, [&](PieceBuilder &piece, Value soFar) -> Value {
      auto [indices, isInside] =
          piece.localize(gather.getIndices(), shapeOf(gather.getInput())[axis]);
      Expr found = indices.make<graph::GatherOp>(Value(piece.of(gather.getInput(), axis)),
                                                 Value(indices), axis);
      return graph::CopyOp::create(piece.b,
                                   Value(soFar ? select(isInside, found, found.of(soFar)) : found));
    });
  }

  void cutUse(Operation *op, const Cut &cut, Division division) {
    if (cut.sums())
      return cutSum(op, cut, division);
    Value result = op->getResult(0);
    int64_t axis = cut.resultAxes.front();
    graph::ExprBuilder b(op);
    replace(op, division, b.filled(result.getType(), 0), [&](PieceBuilder &piece, Value soFar) {
      Expr own = piece.b.of(
          clone(piece.b, op, piece.typeOf(result, axis), piece.operandsOf(op, cut))->getResult(0));
      Shape along(own.rank(), 1);
      along[axis] = own.shape()[axis];
      Value positions = own.positions(axis).reshape(along) +
                        static_cast<double>(piece.start(shapeOf(result)[axis]));
      return graph::ScatterAddOp::create(piece.b, soFar, positions, Value(own), axis);
    });
  }

  /// The total is kept in f32, and a product adds to it before it rounds.
  void cutSum(Operation *op, const Cut &cut, Division division) {
    Value result = op->getResult(0);
    TensorType wide = typeOf(result).clone(accumulatorOf(result));
    graph::ExprBuilder b(op);
    Value first = cut.addend ? b.of(op->getOperand(*cut.addend))
                                   .cast(wide.getElementType())
                                   .broadcast(wide.getShape())
                             : b.filled(wide, 0);
    bool takesAddend = cut.addend || isa<graph::GemmOp, graph::QuantizedGemmOp>(op);
    replace(op, division, first, [&](PieceBuilder &piece, Value soFar) -> Value {
      SmallVector<Value> operands = piece.operandsOf(op, cut);
      if (!takesAddend)
        return piece.b.of(soFar) +
               piece.b.of(clone(piece.b, op, result.getType(), operands)->getResult(0))
                   .cast(wide.getElementType());
      (cut.addend ? operands[*cut.addend] : operands.emplace_back()) = soFar;
      return clone(piece.b, op, wide, operands)->getResult(0);
    });
  }

  plan::EntryOp entry;
  const SymbolTable &symbols;
  int64_t limit;
  DenseMap<Value, Trail> trails;
};

struct CutState : impl::CutStateBase<CutState> {
  using CutStateBase::CutStateBase;

  void transform() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<plan::EntryOp>())
      if (limit > 0)
        Cutter(entry, symbols, limit).run();
  }
};

} // namespace
} // namespace berth::offload
