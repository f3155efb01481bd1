// FormKernels: turns an entry's graph ops into launches of kernels.
//
// Expects: bound entries, with composites expanded and empty tensors folded away.
// Ensures: only plan ops remain. Views cost nothing: kernels read through them by strides. Work
//   keeps its order, but for values that move up into a kernel since the last routine.
// Method: Storage says what gets memory, and Fusion which of those values share a kernel. A routine
//   reads its operands where they lie, or else from a copy. On CUDA a failed check stops only
//   generated kernels, so after one no routine's result goes straight into state.

#define GEN_PASS_DEF_FORMKERNELS
#include "dialects/Origin.h"
#include "passes/Passes.h"
#include "passes/Rewriting.h"
#include "passes/kernels/Fusion.h"
#include "passes/kernels/KernelTable.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/kernels/Workspace.h"

#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace berth::kernels {
namespace {

/// Whether tensors may live a little longer so that a GPU starts fewer kernels.
bool savesLaunches(const Target &target) {
  return target.kind == TargetKind::Cuda && target.room == Target::ampleRoom;
}

/// A GPU takes longer to start a kernel than to update a tensor of this size.
constexpr int64_t smallOnGpu = 1 << 18;

/// An adapter casts the input that the product before it has just read. Moved up past that product,
/// the cast shares the kernel that makes the input.
void hoistCasts(plan::EntryOp entry) {
  entry.walk([](graph::CastOp cast) {
    Operation *source = cast.getInput().getDefiningOp<graph::Pointwise>();
    int64_t passed = 0;
    for (Operation *op = cast; source && op && passed <= 1; op = op->getPrevNode()) {
      if (op == source)
        return cast->moveAfter(source);
      passed += isa<graph::Routine>(op) ? 1 : separatesKernels(op) ? 2 : 0;
    }
  });
}

/// An op can have a computed size without any operand that has it, and so can have moved too far
/// up.
void waitForSizes(plan::EntryOp entry) {
  for (graph::SetSizeOp set : collect<graph::SetSizeOp>(entry)) {
    llvm::SetVector<Operation *> early;
    auto isEarly = [&](Value x) { return early.contains(x.getDefiningOp()); };
    for (Operation &op : llvm::make_range(set->getBlock()->begin(), set->getIterator())) {
      WalkResult waits = op.walk([&](Operation *inner) {
        return llvm::any_of(inner->getOperands(), isEarly) ? WalkResult::interrupt()
                                                           : WalkResult::advance();
      });
      if (waits.wasInterrupted() || llvm::is_contained(bounded::atomsIn(&op), set.getSize().atom()))
        early.insert(&op);
    }
    for (Operation *op : llvm::reverse(early))
      op->moveAfter(set);
  }
}

bool mayBeEmpty(Value tensor) { return elementsOf(tensor).lowest() == 0; }

class EntryLowering {
public:
  EntryLowering(plan::EntryOp entry, KernelTable &kernels, Target target)
      : entry(entry), kernels(kernels), target(target), storage(entry),
        fusion(storage, savesLaunches(target) ? smallOnGpu : 1), b(entry.getContext()),
        runsOnAfterFault(target.kind == TargetKind::Cuda &&
                         !entry.getOps<graph::CheckIndexOp>().empty()) {}

  void run() {
    lower(entry.front());
    for (auto write : llvm::to_vector(entry.getOps<plan::WriteOp>())) {
      write.getValueMutable().assign(tensors.at(write.getValue()));
      write->moveBefore(entry.front().getTerminator());
    }
    entry.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      if (isa<graph::GraphDialect>(op->getDialect()) || isOpTriviallyDead(op))
        op->erase();
    });
  }

private:
  void lower(Block &block) {
    for (Value carried : block.getArguments())
      tensors[carried] = carried;
    for (Operation &op : block) {
      b.setInsertionPoint(&op);
      if (auto read = dyn_cast<plan::ReadOp>(op); read && !separatesKernels(read))
        tensors[read] = read;
      else if (auto routine = dyn_cast<graph::Routine>(op))
        lower(routine);
      else if (separatesKernels(&op))
        lowerControl(&op);
      else if (op.getNumResults() == 1 && storage.contains(op.getResult(0)) && !skipIdleCopy(&op))
        fusion.add(&op);
    }
  }

  /// A boundary, a loop, a piece's read or a terminator: each stays, and takes the plan's tensors.
  void lowerControl(Operation *op) {
    launchFused();
    for (OpOperand &operand : op->getOpOperands())
      operand.set(tensors.at(operand.get()));
    for (Value result : op->getResults())
      tensors[result] = result;
    if (auto loop = dyn_cast<plan::LoopOp>(op))
      lower(*loop.getBody());
  }

  bool skipIdleCopy(Operation *op) {
    auto copy = dyn_cast<graph::CopyOp>(op);
    if (!copy)
      return false;
    if (llvm::all_of(copy->getUsers(), llvm::IsaPred<plan::WriteOp>))
      return skipCopyToBinding(copy);
    Value source = copy.getInput();
    if (!llvm::all_of(copy->getUsers(), llvm::IsaPred<plan::LoopOp, plan::YieldOp>) ||
        !storage.contains(source) || storage.order(source) != storage.order(copy))
      return false;
    copy.replaceAllUsesWith(source);
    return true;
  }

  /// A binding can be the home of a result that already lies as the binding does.
  bool skipCopyToBinding(graph::CopyOp copy) {
    Value source = viewed(copy.getInput());
    if (!storage.contains(source) || source.getDefiningOp<plan::ReadOp>() ||
        elementsOf(source) != elementsOf(copy) || wouldOutrunCheck(source, copy))
      return false;
    auto view = stridedView(copy.getInput(), shapeOf(copy), storage.order(source));
    if (!view || !view->allows(graph::Access::RowMajor) || !housed.insert(source).second)
      return false;
    copy.replaceAllUsesWith(source);
    return true;
  }

  /// Whether `source` could land in state although a check has failed. A loop may end in a routine.
  bool wouldOutrunCheck(Value source, graph::CopyOp copy) const {
    if (!runsOnAfterFault || !isa<graph::Routine, plan::LoopOp>(source.getDefiningOp()))
      return false;
    return llvm::any_of(copy->getUsers(), [&](Operation *write) {
      // A backward of a split entry is a call of its own, without checks.
      StringRef name = cast<plan::WriteOp>(write).getBinding();
      // An entry that accumulates goes past its last check only once the host has seen it pass.
      plan::Role role = kernels.symbols.lookup<plan::BindingOp>(name).getRole();
      return !write->hasAttr(split::backwardAttribute) && role != plan::Role::output &&
             role != plan::Role::accumulator;
    });
  }

  plan::LaunchOp launch(Location loc, OwningOpRef<Operation *> kernel, ValueRange inputs,
                        ValueRange outputs) {
    auto operands = llvm::map_to_vector(inputs, [&](Value input) { return tensors.at(input); });
    Shape counted;
    for (const Atom *atom :
         counts.empty() ? SmallVector<const Atom *>() : bounded::atomsIn(*kernel))
      if (Value count = counts.lookup(atom)) {
        counted.push_back(atom->size());
        operands.push_back(tensors.at(count));
      }
    plan::addCounts(cast<plan::KernelOpInterface>(*kernel), counted);
    plan::LaunchOp launch = kernels.launch(b, loc, std::move(kernel), operands);
    for (auto [output, result] : llvm::zip_equal(outputs, launch.getResults()))
      tensors[output] = result;
    return launch;
  }

  void launchFused() {
    for (FusedKernel &kernel : fusion.takeKernels()) {
      Value largest =
          *std::ranges::max_element(kernel.outputs, {}, [](Value x) { return bytesOf(x); });
      Location loc = withResults(largest.getLoc(), llvm::map_to_vector(kernel.outputs, locationOf));
      launch(loc, kernel.op.release().getOperation(), kernel.inputs, kernel.outputs);
    }
  }

  Value copyOf(Value value, Location loc) {
    auto copy = graph::CopyOp::create(b, loc, value);
    storage.add(copy);
    fusion.add(copy);
    return copy;
  }

  StridedView makeReadable(const graph::RoutineOperand &operand) {
    OpOperand &use = *operand.use;
    Location loc = use.getOwner()->getLoc();
    auto view = [&]() -> std::optional<StridedView> {
      Value source = viewed(use.get());
      return storage.contains(source) ? routineView(operand, storage.order(source)) : std::nullopt;
    };
    auto splat = viewed(use.get()).getDefiningOp<graph::ConstantOp>();
    if (splat && operand.access == graph::Access::Strided) {
      auto scalar = splat.getValue().resizeSplat(splat.getType().clone(Shape()));
      Value stored = copyOf(graph::ConstantOp::create(b, loc, scalar), loc);
      use.set(graph::BroadcastOp::create(b, loc, use.get().getType(), stored));
    }
    if (!view())
      use.set(copyOf(use.get(), locationOf(use.get())));
    return view().value_or(StridedView());
  }

  plan::ViewAttr attributeOf(const StridedView &view) {
    MLIRContext *context = b.getContext();
    return plan::ViewAttr::get(context, bounded::attributeOf(context, view.offset),
                               bounded::SizesAttr::get(context, view.sizes),
                               bounded::SizesAttr::get(context, view.strides));
  }

  static AxisOrder orderLike(const StridedView &operand) {
    Shape strides(ArrayRef(operand.strides).drop_back());
    for (auto [stride, size] : llvm::zip_first(strides, operand.sizes))
      stride = size == 1 ? 0 : stride;
    strides.push_back(0);
    return orderByStrides(strides);
  }

  void lower(graph::Routine routine) {
    graph::RoutineCall call = routine.getRoutineCall();
    SmallVector<StridedView> operandViews;
    for (const graph::RoutineOperand &operand : call.operands)
      operandViews.push_back(operand.use ? makeReadable(operand) : StridedView());
    launchFused();

    SmallVector<StridedView> resultViews;
    SmallVector<Type> resultTypes;
    for (auto [number, result] : llvm::enumerate(routine->getResults())) {
      if (number < call.resultsLike.size())
        storage.set(result, orderLike(operandViews[call.resultsLike[number]]));
      resultViews.push_back(wholeView(shapeOf(result), storage.order(result)));
      resultTypes.push_back(storedType(result, storage.order(result)));
    }

    SmallVector<Value> inputs;
    SmallVector<Type> inputTypes;
    SmallVector<Attribute> views;
    Integers overwrites;
    IntegerAttr addend;
    for (auto [operand, view] : llvm::zip_equal(call.operands, operandViews)) {
      if (!operand.use) {
        views.push_back(TypeAttr::get(operand.absentType));
        continue;
      }
      if (operand.overwritable && llvm::any_of(routine->getOperands(), mayBeEmpty))
        addend = b.getI64IntegerAttr(std::ssize(views));
      if (operand.overwritable && view == resultViews.front())
        overwrites.push_back(std::ssize(inputs));
      inputs.push_back(viewed(operand.use->get()));
      inputTypes.push_back(tensors.at(inputs.back()).getType());
      views.push_back(attributeOf(view));
    }
    for (const StridedView &view : resultViews)
      views.push_back(attributeOf(view));

    Provision provision = provisionFor(call.work, target);
    call.settings.append(provision.settings);
    auto settings = llvm::map_to_vector(call.settings, [&](NamedAttribute setting) -> Attribute {
      return b.getArrayAttr({setting.getName(), setting.getValue()});
    });
    OpBuilder detached(b.getContext());
    auto kernel = plan::RoutineOp::create(
        detached, routine.getLoc(), call.callee, b.getFunctionType(inputTypes, resultTypes),
        call.callee, call.settingsType, b.getArrayAttr(settings), b.getArrayAttr(views), overwrites,
        static_cast<int64_t>(call.flops), provision.workspaceBytes, provision.nodes,
        APFloat(provision.slowdown), call.family(), addend, call.pacing);
    launch(routine.getLoc(), kernel.getOperation(), inputs, routine->getResults())
        ->setDiscardableAttrs(routine->getDiscardableAttrDictionary());
    if (auto set = dyn_cast<graph::SetSizeOp>(*routine))
      counts[set.getSize().atom()] = set;
  }

  plan::EntryOp entry;
  KernelTable &kernels;
  Target target;
  Storage storage;
  Fusion fusion;
  OpBuilder b;
  bool runsOnAfterFault;
  /// The plan's tensor for each stored graph value.
  DenseMap<Value, Value> tensors;
  /// What holds the value of each symbol that has been computed.
  DenseMap<const Atom *, Value> counts;
  /// Results that go straight into a binding.
  DenseSet<Value> housed;
};

struct FormKernels : impl::FormKernelsBase<FormKernels> {
  using FormKernelsBase::FormKernelsBase;

  void transform() override {
    KernelTable kernels(getOperation());
    Target machine = {.kind = target, .threads = threads, .capability = capability, .room = room};
    for (auto entry : getOperation().getOps<plan::EntryOp>()) {
      eraseDeadOps(entry);
      waitForSizes(entry);
      if (savesLaunches(machine))
        hoistCasts(entry);
      EntryLowering(entry, kernels, machine).run();
    }
  }
};

} // namespace
} // namespace berth::kernels
