// TraceGradients: finds which parameters each result gives a gradient, and refuses a broken path.
//
// Expects: a model as the user wrote it. Simplifying may cut a path whose derivative is zero, but
//   a gradient of zero still decays its parameter, whereas no gradient does not.
// Ensures: each result that is differentiated has `plan.reaches`. No such path needs a derivative
//   that an op lacks, and each entry that trains reaches something. Each graph.intercept is read.
//   An entry that only evaluates has no backward of its own.

#define GEN_PASS_DEF_TRACEGRADIENTS
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/autodiff/GradientFlow.h"

using namespace mlir;

namespace berth::autodiff {
namespace {

class Tracer {
public:
  Tracer(func::FuncOp entry, const SymbolTable &symbols)
      : entry(entry), kind(graph::entryKind(entry)), results(entry.front().getTerminator()),
        flow(entry), sources(findGradientSources(entry, symbols, /*withFrozen=*/false)) {}

  LogicalResult run() {
    checkOwnBackward();
    if (hasFailed)
      return failure();
    if (kind == graph::EntryKind::Evaluate) {
      for (Operation *op : llvm::reverse(flow.ownBackward()))
        op->erase();
    } else {
      findNeedy();
      for (unsigned result = 0; result < (trains() ? 1 : entry.getNumResults()); ++result)
        trace(result);
    }
    dropIdleIntercepts();
    return failure(hasFailed);
  }

private:
  bool trains() const { return kind == graph::EntryKind::Train; }

  InFlightDiagnostic reject(Operation *op) {
    hasFailed = true;
    return emitError(op->getLoc());
  }

  void checkOwnBackward() {
    for (Operation *op : flow.ownBackward()) {
      auto handover = dyn_cast<graph::BackpropagateOp>(op);
      if (isa<graph::InterceptOp>(op) ||
          (handover && flow.dependsOnCotangent(handover.getTarget())))
        reject(op) << "a gradient is taken of a gradient, but there are no second derivatives";
      else if (isa<graph::WriteOp>(op) && !trains())
        reject(op) << "a buffer keeps a gradient, which only an entry that trains can do";
    }
    for (Value result : results->getOperands())
      if (flow.dependsOnCotangent(result) && (!trains() || result == results->getOperand(0)))
        reject(result.getDefiningOp()) << "forward returns what only backward computes";
  }

  /// Finds the values that a source would get a gradient through, if no derivative were lacking.
  void findNeedy() {
    DenseMap<Value, SmallVector<Value, 2>> downstream;
    for (Operation &op : entry.front())
      for (Value result : op.getResults())
        for (const auto &operands : {flow.next(result), flow.lacking(result)})
          for (Value operand : operands)
            downstream[operand].push_back(result);
    needy.insert_range(llvm::make_first_range(sources));
    for (size_t index = 0; index < needy.size(); ++index)
      needy.insert_range(downstream.lookup(needy[index]));
  }

  void trace(unsigned result) {
    llvm::SetVector<Value> upstream = flow.upstreamOf(results->getOperand(result));
    for (Value value : upstream)
      if (llvm::any_of(flow.lacking(value), [&](Value x) { return needy.contains(x); }) &&
          reported.insert(value).second)
        reject(value.getDefiningOp())
            << "a gradient must pass "
            << (value.getDefiningOp<graph::InterceptOp>()
                    ? "a function that gives no derivative for that operand"
                    : value.getDefiningOp()->getName().getStringRef().str() +
                          ", which has no derivative")
            << "; freeze or detach what leads to it";
    llvm::SetVector<Attribute> reached;
    for (auto [source, name] : sources)
      if (upstream.contains(source))
        reached.insert(name);
    if (trains() && reached.empty() && !hasFailed)
      reject(entry) << "entry @" << entry.getName() << " trains nothing: "
                    << (sources.empty()
                            ? "it reads no trainable parameter"
                            : "no gradient flows from its loss to a trainable parameter");
    entry.setResultAttr(result, reachesAttribute,
                        ArrayAttr::get(entry.getContext(), reached.getArrayRef()));
  }

  void dropIdleIntercepts() {
    for (auto intercept : llvm::make_early_inc_range(entry.getOps<graph::InterceptOp>())) {
      intercept.getLackingMutable().clear();
      if (llvm::none_of(intercept->getUsers(), llvm::IsaPred<graph::CotangentOp>))
        IRRewriter(intercept).replaceOpWithNewOp<graph::DetachOp>(intercept, intercept.getInput());
    }
  }

  func::FuncOp entry;
  graph::EntryKind kind;
  Operation *results;
  GradientFlow flow;
  GradientSources sources;
  llvm::SetVector<Value> needy;
  DenseSet<Value> reported;
  bool hasFailed = false;
};

struct TraceGradients : impl::TraceGradientsBase<TraceGradients> {
  void transform() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (failed(Tracer(entry, symbols).run()))
        signalPassFailure();
  }
};

} // namespace
} // namespace berth::autodiff
