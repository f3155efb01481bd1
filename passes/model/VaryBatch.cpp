// VaryBatch: lets a fixed batch be shorter, so that the last samples of a file need no padding.
//
// Ensures: each entry's batch is a size from 1 up to what it was, or an error. A full batch gives
//   the results that it gave.
// Method: the batch is spread as a symbol, so the verifier proves that every op fits at every size.
//   That leaves constants which stand for the batch. One that makes a sum over samples a mean, as
//   BatchDependence tells it, follows the size. Any other that might is refused.

#define GEN_PASS_DEF_VARYBATCH
#include "dialects/graph/Formulas.h"
#include "passes/Passes.h"
#include "passes/model/SpreadBatch.h"
#include "passes/optimizer/BatchDependence.h"

#include "llvm/ADT/StringSet.h"

#include <cmath>

using namespace mlir;

namespace berth::model {
namespace {

using optimizer::BatchDependence;
using optimizer::BatchDependences;

LogicalResult refuse(Location place, StringRef reason) {
  InFlightDiagnostic error =
      emitError(place) << "the data ends in a short batch, but the model's batch is fixed, and "
                       << reason;
  error.attachNote() << "give whole batches, or let the batch vary: with a size such as batch[8], "
                        "or with dynamic=True in berth.export";
  return error;
}

/// In this call, or through a buffer in a later one.
llvm::SetVector<Operation *> opsBehindResults(func::FuncOp entry) {
  DenseMap<Attribute, Operation *> writes;
  for (auto write : entry.getOps<graph::WriteOp>())
    writes[write.getStateAttr()] = write;
  llvm::SetVector<Operation *> ops;
  ops.insert(entry.front().getTerminator());
  for (size_t index = 0; index < ops.size(); ++index) {
    Operation *op = ops[index];
    for (Value operand : op->getOperands())
      if (Operation *producer = operand.getDefiningOp())
        ops.insert(producer);
    if (auto read = dyn_cast<graph::ReadOp>(op); read && writes.contains(read.getStateAttr()))
      ops.insert(writes.at(read.getStateAttr()));
  }
  return ops;
}

class CountFinder {
public:
  CountFinder(func::FuncOp entry, int64_t batch)
      : flow(entry), dependences(entry, flow, {}), batch(batch) {}

  /// Whether a sum becomes a mean here, since it or its terms were divided by a constant.
  bool dividesByCount(Operation *op) const {
    auto isMean = [&](Value x) { return dependences.of(x).kind == BatchDependence::Mean; };
    return op->getNumResults() == 1 && isMean(op->getResult(0)) && isFloat(op->getResult(0)) &&
           !dependences.of(op->getResult(0)).counts.front().value && !isa<graph::MeanOp>(op) &&
           llvm::none_of(op->getOperands(), isMean);
  }

  /// Whether it joins what all samples gave with a number that might follow from their count.
  bool mayHideCount(Operation *op) const {
    if (!op->hasTrait<graph::Broadcasting>() || op->getNumOperands() != 2)
      return false;
    return llvm::any_of(llvm::seq(2U), [&](unsigned side) {
      BatchDependence joint = dependences.of(op->getOperand(side));
      Value other = op->getOperand(1 - side);
      bool divides = isa<graph::DivOp>(op) && side == 0;
      if (std::optional<double> number = optimizer::constantIn(other))
        return divides || isa<graph::MulOp>(op)
                   ? mayScaleByCount(joint, std::abs(divides ? 1 / *number : *number))
                   : joint.kind == BatchDependence::Sum && mayBeCount(std::abs(*number));
      return divides && joint.kind == BatchDependence::Sum &&
             dependences.of(other).kind == BatchDependence::Fixed;
    });
  }

private:
  /// Of the samples or their positions, or one less, as an unbiased variance has it.
  bool mayBeCount(double number) const {
    double whole = std::round(number);
    double rest = std::fmod(whole, batch);
    return whole > 1 && std::abs(number - whole) < 1e-5 * whole && (rest == 0 || rest == batch - 1);
  }

  bool mayScaleByCount(const BatchDependence &joint, double factor) const {
    double ratio = std::max(factor, 1 / factor);
    bool mayUnbias = ratio > 1 && ratio <= batch / (batch - 1) + 1e-6;
    switch (joint.kind) {
    case BatchDependence::Sum:
      return mayBeCount(1 / factor);
    case BatchDependence::Mean:
      return mayUnbias || factor == batch ||
             factor == static_cast<double>(joint.counts.front().full.highest());
    case BatchDependence::Other:
      return mayUnbias || mayBeCount(ratio);
    default:
      return false;
    }
  }

  autodiff::GradientFlow flow;
  BatchDependences dependences;
  double batch;
};

/// A name has one range, so each bound gets its own.
Size newSize(ModuleOp model, int64_t bound) {
  llvm::StringSet<> taken;
  for (const Atom *atom : bounded::atomsIn(model))
    taken.insert(atom->name);
  std::string name = "batch_of_" + std::to_string(bound);
  while (taken.contains(name))
    name += '_';
  return Size::symbol(name, 1, bound);
}

LogicalResult vary(func::FuncOp entry, Size batch) {
  CountFinder finder(entry, batch.highest());
  SmallVector<Value> means;
  for (Operation *op : opsBehindResults(entry))
    if (finder.dividesByCount(op))
      means.push_back(op->getResult(0));
    else if (finder.mayHideCount(op))
      return refuse(op->getLoc(), "a number here may stand for its size");
  if (std::optional<Location> misfit = spreadBatch(entry, batch))
    return refuse(*misfit, "this constant has a row for each sample");

  for (Value mean : means) {
    auto uses = llvm::to_vector(llvm::make_pointer_range(mean.getUses()));
    graph::ExprBuilder b(mean.getDefiningOp());
    b.setInsertionPointAfterValue(mean);
    graph::Expr wide = b.of(mean).cast(accumulatorOf(mean));
    graph::Expr scaled = wide * (wide.number(batch.highest()) / wide.number(batch));
    Value corrected = scaled.cast(getElementTypeOrSelf(mean));
    for (OpOperand *use : uses)
      use->set(corrected);
  }
  return success();
}

LogicalResult varyBatches(ModuleOp model) {
  for (auto entry : model.getOps<func::FuncOp>()) {
    Value input = firstBatchedInput(entry);
    if (input && shapeOf(input).front().isConstant() && boundsOf(input).front() > 1 &&
        failed(vary(entry, newSize(model, boundsOf(input).front()))))
      return failure();
  }
  std::optional<Location> misfit = findMisfit(model);
  return misfit ? refuse(*misfit, "this op needs all of it") : success();
}

struct VaryBatch : impl::VaryBatchBase<VaryBatch> {
  void transform() override {
    if (failed(varyBatches(getOperation())))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
