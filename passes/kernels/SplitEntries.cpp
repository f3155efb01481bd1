// SplitEntries: makes forward and each backward of a split entry an entry of its own.
//
// Expects: straight-line launches without buffers, described as in SplitEntries.h.
// Ensures: forward writes all that any backward needs of it into the saved block, and no backward
//   writes there, so they can run in any order and any number of times. Inputs and weights are not
//   saved: a backward lists those that it reads among its inputs. State that forward changes is.
// Method: a backward is whatever its writes depend on, back to forward's results. So the passes
//   before this one may move, clone and share launches as they would in any entry.

#define GEN_PASS_DEF_SPLITENTRIES
#include "passes/kernels/SplitEntries.h"

#include "passes/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace berth::kernels {
namespace {

class Splitter {
public:
  Splitter(plan::EntryOp joint, SymbolTable &symbols, int64_t alignment)
      : joint(joint), symbols(symbols), alignment(alignment),
        block(bindingNamed(joint.getSavedAttr())), backwards(joint.getBackwardsAttr()),
        writesOf(backwards.size()) {
    for (auto write : joint.getOps<plan::WriteOp>()) {
      if (auto number = write->getAttrOfType<IntegerAttr>(split::backwardAttribute))
        writesOf[number.getInt()].push_back(write);
      else
        changedByForward.insert(write.getBindingAttr());
    }
    findForward();
  }

  void run() {
    OpBuilder after(joint.getContext());
    after.setInsertionPointAfter(joint);
    SmallVector<plan::EntryOp> entries;
    for (auto [backward, writes] :
         llvm::zip_equal(backwards.getAsRange<DictionaryAttr>(), writesOf)) {
      entries.push_back(buildBackward(backward, writes));
      symbols.insert(entries.back(), after.getInsertionPoint());
    }
    for (auto [boundary, entry] : llvm::zip(joint.getOps<plan::BoundaryOp>(), entries))
      entry.setLoopsAttr(boundary->getAttrOfType<ArrayAttr>(plan::loopsAttribute));
    block.setType(TensorType::get(Size(blockBytes), after.getI8Type()));
    keepForward();
  }

private:
  plan::BindingOp bindingNamed(FlatSymbolRefAttr name) const {
    return symbols.lookup<plan::BindingOp>(name.getAttr());
  }

  /// Forward is what precedes the first boundary, unless it needs what only a backward is given.
  void findForward() {
    SmallVector<StringAttr> inputs = joint.getInputNames();
    DenseSet<Operation *> late;
    auto isLate = [&](Value value) { return late.contains(value.getDefiningOp()); };
    for (Operation &op : joint.front()) {
      if (isa<plan::BoundaryOp>(op))
        break;
      if (auto read = dyn_cast<plan::ReadOp>(op)) {
        plan::Role role = bindingNamed(read.getBindingAttr()).getRole();
        if (role == plan::Role::gradient ||
            (role == plan::Role::input &&
             !llvm::is_contained(inputs, read.getBindingAttr().getAttr())))
          late.insert(read);
      } else if (isa<plan::LaunchOp>(op)) {
        (llvm::any_of(op.getOperands(), isLate) ? late : forward).insert(&op);
      }
    }
  }

  bool needsSaving(Value value) const {
    if (auto read = value.getDefiningOp<plan::ReadOp>())
      return changedByForward.contains(read.getBindingAttr());
    return forward.contains(value.getDefiningOp());
  }

  int64_t offsetOf(Value saved) {
    auto [place, fresh] = offsets.try_emplace(saved, blockBytes);
    if (fresh)
      blockBytes += llvm::divideCeilSigned(bytesOf(saved), alignment) * alignment;
    return place->second;
  }

  SmallVector<Operation *> workFor(ArrayRef<plan::WriteOp> writes) const {
    llvm::SetVector<Operation *> work(writes.begin(), writes.end());
    for (size_t next = 0; next < work.size(); ++next)
      for (Value operand : work[next]->getOperands())
        if (!needsSaving(operand))
          work.insert(operand.getDefiningOp());
    SmallVector<Operation *> ordered(work.begin(), work.end());
    llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
    return ordered;
  }

  plan::EntryOp buildBackward(DictionaryAttr backward, ArrayRef<plan::WriteOp> writes) {
    ImplicitLocOpBuilder b(joint.getLoc(), joint.getContext());
    auto entry = plan::EntryOp::create(b, backward.getAs<StringAttr>(split::nameKey).getValue(),
                                       plan::EntryKind::backward);
    b.setInsertionPointToStart(&entry.front());
    llvm::SetVector<Attribute> inputs;
    inputs.insert_range(backward.getAs<ArrayAttr>(split::cotangentsKey));
    SmallVector<Attribute> outputs;
    IRMapping copies;
    for (Operation *op : workFor(writes)) {
      for (Value saved : op->getOperands())
        if (!copies.contains(saved))
          copies.map(saved, plan::ReadOp::create(b, saved.getLoc(), saved.getType(),
                                                 block.getSymName(), offsetOf(saved))
                                .getResult());
      b.clone(*op, copies)->removeAttr(split::backwardAttribute);
      if (auto write = dyn_cast<plan::WriteOp>(op)) {
        outputs.push_back(write.getBindingAttr());
      } else if (auto read = dyn_cast<plan::ReadOp>(op)) {
        plan::Role role = bindingNamed(read.getBindingAttr()).getRole();
        if (role != plan::Role::constant && role != plan::Role::gradient)
          inputs.insert(read.getBindingAttr());
      }
    }
    plan::ReturnOp::create(b);
    entry.setInputsAttr(b.getArrayAttr(inputs.getArrayRef()));
    entry.setOutputsAttr(b.getArrayAttr(outputs));
    return entry;
  }

  void keepForward() {
    OpBuilder b(joint.front().getTerminator());
    for (auto [saved, offset] : offsets)
      plan::WriteOp::create(b, saved.getLoc(), block.getSymName(), offset, saved);
    for (ArrayRef<plan::WriteOp> writes : writesOf)
      for (plan::WriteOp write : writes)
        write.erase();
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(joint.front())))
      if (!isa<plan::WriteOp, plan::ReturnOp>(op) && op.use_empty() && !forward.contains(&op))
        op.erase();

    joint.removeSavedAttr();
    joint.removeBackwardsAttr();
    joint.setKind(plan::EntryKind::forward);
    joint.setSymName((joint.getSymName() + split::forwardSuffix).str());
  }

  plan::EntryOp joint;
  SymbolTable &symbols;
  int64_t alignment;
  plan::BindingOp block;
  ArrayAttr backwards;
  SmallVector<SmallVector<plan::WriteOp>> writesOf;
  DenseSet<Attribute> changedByForward;
  DenseSet<Operation *> forward;
  llvm::MapVector<Value, int64_t> offsets;
  int64_t blockBytes = 0;
};

struct SplitEntries : impl::SplitEntriesBase<SplitEntries> {
  using SplitEntriesBase::SplitEntriesBase;

  void transform() override {
    SymbolTable symbols(getOperation());
    for (plan::EntryOp entry : llvm::to_vector(getOperation().getOps<plan::EntryOp>()))
      if (entry.getKind() == plan::EntryKind::split)
        Splitter(entry, symbols, Target{target}.alignment()).run();
  }
};

} // namespace
} // namespace berth::kernels
