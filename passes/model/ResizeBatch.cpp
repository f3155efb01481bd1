// ResizeBatch: gives a model another batch size, or another bound on it.
//
// Ensures: the right sizes, but only to plan with: a constant that stands for the batch size keeps
//   its value.
// Method: the batch spreads from the inputs to the users and producers of each tensor that has it,
//   as their axis signatures say. So it also reaches masks and counters that are made at the
//   batch's size, and leaves alone an inner axis that only happens to be as long. A batch that
//   is a named size needs none of that: it gets its new bound wherever it is named.

#define GEN_PASS_DEF_RESIZEBATCH
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"

#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace berth::model {
namespace {

/// Null if there is none.
Value firstBatchedInput(func::FuncOp entry) {
  auto inputs = entry.getArguments();
  const auto *found = llvm::find_if(inputs, [](Value input) { return rankOf(input) > 0; });
  return found == inputs.end() ? Value() : Value(*found);
}

LogicalResult cannotFollow(Location location) {
  return emitError(
      location,
      "cannot follow the batch through this op; export the model at each size, and plan those");
}

class Spreader {
public:
  Spreader(func::FuncOp entry, int64_t batch) : batch(batch) {
    for (Value input : entry.getArguments())
      if (rankOf(input) > 0 && shapeOf(input).front() == batch)
        mark({input, 0, 1});
  }

  LogicalResult resize(int64_t wanted) {
    while (!pending.empty()) {
      Place place = pending.pop_back_val();
      for (OpOperand &use : place.tensor.getUses())
        spread(place, use.getOwner(), use.getOperandNumber());
      if (auto result = dyn_cast<OpResult>(place.tensor))
        spread(place, result.getOwner(),
               result.getOwner()->getNumOperands() + result.getResultNumber());
    }
    for (auto [tensor, axis] : batched) {
      Shape shape(shapeOf(tensor));
      shape[axis] = shape[axis] / batch * wanted;
      tensor.setType(typeOf(tensor).clone(shape));
      for (Operation *user : tensor.getUsers())
        resizeCheck(user, wanted);
      if (auto constant = tensor.getDefiningOp<graph::ConstantOp>()) {
        if (!constant.getValue().isSplat())
          return cannotFollow(tensor.getLoc());
        constant.setValueAttr(constant.getValue().resizeSplat(typeOf(tensor)));
      }
    }
    return success();
  }

private:
  /// Where a reshape has merged the batch with other axes, one sample's positions are `run` apart
  /// from the next one's.
  struct Place {
    Value tensor;
    int64_t axis;
    Size run;
  };

  /// A check on the numbers of samples would else no longer fold away, and so change the plan.
  void resizeCheck(Operation *op, int64_t wanted) const {
    auto check = dyn_cast<graph::CheckIndexOp>(op);
    if (!check || check.getUpper() != batch)
      return;
    check.setUpperAttr(bounded::attributeOf(op->getContext(), wanted));
    if (check.getLower() == -batch)
      check.setLowerAttr(bounded::attributeOf(op->getContext(), -wanted));
  }

  void mark(Place place) {
    if (shapeOf(place.tensor)[place.axis].isMultipleOf(batch * place.run) &&
        batched.insert({place.tensor, place.axis}))
      pending.push_back(place);
  }

  void spreadThroughReshape(Place place, Value other) {
    Size stride = stridesOf(shapeOf(place.tensor))[place.axis] * place.run;
    for (auto [axis, own] : llvm::enumerate(stridesOf(shapeOf(other))))
      if (own != 0 && stride.isMultipleOf(own))
        mark({other, static_cast<int64_t>(axis), stride / own});
  }

  /// `number` counts the op's operands, and then its results.
  void spread(Place place, Operation *op, unsigned number) {
    if (auto reshape = dyn_cast<graph::ReshapeOp>(op))
      return spreadThroughReshape(place, number == 0 ? reshape.getResult() : reshape.getInput());
    if (op->hasTrait<OpTrait::IsTerminator>() || op->getNumResults() == 0)
      return;
    unsigned operands = op->getNumOperands();
    auto hasAxes = dyn_cast<graph::HasAxes>(op);
    graph::AxisSignature signature =
        hasAxes ? hasAxes.getAxisSignature() : graph::AxisSignature(op);
    auto factorsAt = [&](unsigned tensor, int64_t axis) {
      return (tensor < operands ? signature.operand(tensor)
                                : signature.result(tensor - operands))[axis];
    };
    Size size = shapeOf(place.tensor)[place.axis];
    for (unsigned tensor = 0; tensor < operands + op->getNumResults(); ++tensor) {
      Value other = tensor < operands ? op->getOperand(tensor) : op->getResult(tensor - operands);
      for (int64_t axis = 0; axis < rankOf(other); ++axis) {
        auto factors = factorsAt(tensor, axis);
        // An op that mixes an axis, as BatchNorm does the batch, leaves it where it was.
        bool staysPut = axis == place.axis && rankOf(other) == rankOf(place.tensor) &&
                        (tensor < operands) != (number < operands);
        if (shapeOf(other)[axis] == size && factors == factorsAt(number, place.axis) &&
            (!factors.empty() || staysPut))
          mark({other, axis, place.run});
      }
    }
  }

  int64_t batch;
  llvm::SetVector<std::pair<Value, int64_t>> batched;
  SmallVector<Place> pending;
};

/// Gives symbols other bounds.
class Rebounder {
public:
  Rebounder(const Atom &batch, int64_t bound) { setBound(batch, bound); }

  void apply(ModuleOp model) {
    // A count that could be all of its mask still can.
    model.walk([&](graph::NonzeroOp op) {
      const Atom *count = elementsOf(op).atom();
      if (count && count->kind == Atom::Kind::Symbol &&
          count->highest == maxElementsOf(op.getMask()))
        setBound(*count, replaced(elementsOf(op.getMask())).highest());
    });
    AttrTypeReplacer replacer;
    replacer.addReplacement([&](bounded::TensorType type) -> Type { return replaced(type); });
    replacer.addReplacement([&](bounded::SizeAttr size) {
      return bounded::attributeOf(size.getContext(), replaced(size.getValue()));
    });
    replacer.addReplacement([&](SplatElementsAttr splat) -> Attribute {
      return splat.resizeSplat(replaced(splat.getType()));
    });
    replacer.recursivelyReplaceElementsIn(model, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                          /*replaceTypes=*/true);
  }

private:
  void setBound(const Atom &symbol, int64_t bound) {
    symbols.try_emplace(&symbol, Size::symbol(symbol.name, std::min(symbol.lowest, bound), bound));
  }

  Size replaced(Size size) const {
    Size sum;
    for (const Size::Term &term : size.terms()) {
      Size product = term.coefficient;
      for (const Atom *atom : term.atoms)
        product *= atom->kind == Atom::Kind::Quotient
                       ? replaced(atom->operand).floorDiv(atom->number)
                       : symbols.lookup_or(atom, atom->size());
      sum += product;
    }
    return sum;
  }

  TensorType replaced(Type type) const {
    auto tensor = cast<TensorType>(type);
    return tensor.clone(
        llvm::map_to_vector(tensor.getShape(), [&](Size size) { return replaced(size); }));
  }

  DenseMap<const Atom *, Size> symbols;
};

/// The first axis of the main entry's first input.
FailureOr<Size> batchOf(ModuleOp model) {
  auto entries = llvm::to_vector(model.getOps<func::FuncOp>());
  auto *training = llvm::find_if(entries, [](func::FuncOp entry) {
    return graph::entryKind(entry) == graph::EntryKind::Train;
  });
  Value input = entries.empty()
                    ? Value()
                    : firstBatchedInput(training == entries.end() ? entries.front() : *training);
  if (!input)
    return emitError(model.getLoc(), "the model has no batch: none of its inputs has an axis");
  Size batch = shapeOf(input).front();
  if (const Atom *named = batch.atom(); named && named->kind == Atom::Kind::Symbol)
    return batch;
  if (!batch.isConstant())
    return emitError(input.getLoc(), "the batch is ")
           << batch << ", which is neither a number nor one name; plan with other bounds instead";
  if (batch.highest() < 2)
    return emitError(
        model.getLoc(),
        "a batch of 1 cannot be told from an axis that broadcasts; give an example of 2 or more");
  return batch;
}

LogicalResult spreadBatch(ModuleOp model, int64_t written, int64_t batch) {
  for (auto entry : model.getOps<func::FuncOp>()) {
    Value input = firstBatchedInput(entry);
    if (!input || shapeOf(input).front() != written)
      continue;
    if (failed(Spreader(entry, written).resize(batch)))
      return failure();
    entry.setFunctionType(FunctionType::get(model.getContext(), entry.front().getArgumentTypes(),
                                            entry.front().getTerminator()->getOperandTypes()));
  }
  return success();
}

LogicalResult resizeBatch(ModuleOp model, int64_t batch) {
  std::optional<Size> written = batchOf(model);
  if (!written)
    return failure();
  if (const Atom *named = written->atom())
    Rebounder(*named, batch).apply(model);
  else if (failed(spreadBatch(model, written->highest(), batch)))
    return failure();

  std::optional<Location> misfit;
  {
    ScopedDiagnosticHandler quiet(model.getContext(), [&](Diagnostic &diagnostic) {
      misfit = misfit.value_or(diagnostic.getLocation());
    });
    if (succeeded(mlir::verify(model)))
      return success();
  }
  return cannotFollow(misfit.value_or(model.getLoc()));
}

struct ResizeBatch : impl::ResizeBatchBase<ResizeBatch> {
  using ResizeBatchBase::ResizeBatchBase;

  void transform() override {
    if (failed(resizeBatch(getOperation(), batch)))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
