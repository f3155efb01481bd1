// InlineCalls: replaces each call by its callee's body, with MLIR's inliner.
//
// Ensures: every function is an entry, and calls nothing. An op that came from a call is located at
//   its own line, called from that of the call, and has a module path that tells the calls apart.
// Method: calls are checked and counted first, since a few lines can stand for more ops than memory
//   holds. Then each entry is expanded from the top, so that no op is copied twice.

#define GEN_PASS_DEF_INLINECALLS
#include "dialects/Origin.h"
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"

#include "mlir/Transforms/Inliner.h"
#include "mlir/Transforms/InliningUtils.h"

using namespace mlir;

namespace berth::model {
namespace {

constexpr size_t maxDepth = 64;

/// Any op of a model may stand in any function; check-model judges them afterwards.
struct Paster final : InlinerInterface {
  using InlinerInterface::handleTerminator;
  using InlinerInterface::InlinerInterface;
  using InlinerInterface::isLegalToInline;

  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const override { return true; }
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const override { return true; }
  bool allowSingleBlockOptimization(iterator_range<Region::iterator>) const override {
    return true;
  }
  void handleTerminator(Operation *terminator, ValueRange results) const override {
    for (auto [result, value] : llvm::zip_equal(results, terminator->getOperands()))
      Value(result).replaceAllUsesWith(value);
  }
  void processInlinedBlocks(iterator_range<Region::iterator> blocks) override {
    pasted.assign(llvm::to_vector(llvm::make_pointer_range(blocks.begin()->without_terminator())));
  }

  SmallVector<Operation *> pasted;
};

Location withoutName(Location location) {
  auto named = dyn_cast<NameLoc>(location);
  return named ? named.getChildLoc() : location;
}

Location within(Location call, Location own) {
  std::string module = describe(own).module;
  std::string path = describe(call).module + (module.empty() ? "" : "." + module);
  Location line = withoutName(own);
  Location caller = withoutName(call);
  return NameLoc::get(StringAttr::get(call.getContext(), path),
                      isa<UnknownLoc>(line)     ? caller
                      : isa<UnknownLoc>(caller) ? line
                                                : CallSiteLoc::get(line, caller));
}

class CallInliner {
public:
  explicit CallInliner(ModuleOp model) : model(model), symbols(model) {}

  LogicalResult run() {
    auto functions = llvm::to_vector(model.getOps<func::FuncOp>());
    for (func::FuncOp function : functions) {
      if (failed(measure(function)))
        return failure();
      nameCalls(function);
    }
    bool anyIsPublic = llvm::any_of(functions, [](func::FuncOp f) { return f.isPublic(); });
    auto isEntry = [&](func::FuncOp function) {
      if (!function->getDiscardableAttrs().empty())
        return true;
      return called.contains(function) ? function.isPublic() && function.getArgAttrs()
                                       : function.isPublic() || !anyIsPublic;
    };
    auto entries = llvm::filter_to_vector(functions, isEntry);
    int64_t ops = 0;
    for (func::FuncOp entry : entries) {
      ops += extents.at(entry).ops;
      if (ops > graph::maxOps)
        return refuseSize(entry);
    }
    for (func::FuncOp entry : entries)
      if (failed(expand(entry)))
        return failure();
    for (func::FuncOp helper : llvm::filter_to_vector(functions, std::not_fn(isEntry))) {
      for (unsigned number : llvm::seq(helper.getNumArguments()))
        if (helper.getArgAttr(number, graph::wrtAttribute))
          return emitError(helper.getLoc(), "only the inputs of an entry can be graph.wrt");
      helper.erase();
    }
    return success();
  }

private:
  /// Of a function, once its calls are expanded.
  struct Extent {
    int64_t ops = 0;
    size_t depth = 0;
  };

  func::FuncOp calleeOf(func::CallOp call) const {
    return symbols.lookup<func::FuncOp>(call.getCallee());
  }

  static LogicalResult refuseSize(Operation *op) {
    return emitError(op->getLoc()) << llvm::formatv(
               "with its calls expanded, the model has more than the limit of {0:n} ops",
               graph::maxOps);
  }

  LogicalResult check(func::CallOp call) const {
    func::FuncOp callee = calleeOf(call);
    if (!callee.getBody().hasOneBlock())
      return emitError(call.getLoc())
             << "@" << callee.getName() << " is called, so it needs a body of one block";
    if (auto extra = call->getDiscardableAttrs(); !extra.empty())
      return emitError(call.getLoc())
             << "func.call has no attribute '" << extra.begin()->getName().getValue() << "'";
    const auto *first = llvm::find(callers, callee);
    if (first == callers.end())
      return success();
    InFlightDiagnostic error = emitError(call.getLoc(), "this call recurs: ");
    for (func::FuncOp caller : llvm::make_range(first, callers.end()))
      error << "@" << caller.getName() << " calls ";
    return error << "@" << callee.getName()
                 << "; a step has a fixed length, so write a call for each round";
  }

  LogicalResult measure(func::FuncOp function) {
    if (extents.contains(function))
      return success();
    callers.push_back(function);
    Extent extent;
    for (Operation &op : function.getOps()) {
      extent.ops += isa<func::ReturnOp>(op) ? 0 : 1;
      auto call = dyn_cast<func::CallOp>(op);
      if (!call)
        continue;
      func::FuncOp callee = calleeOf(call);
      if (failed(check(call)) || (callers.size() <= maxDepth && failed(measure(callee))))
        return failure();
      Extent inner = extents.lookup(callee);
      if (callers.size() + inner.depth > maxDepth)
        return emitError(call.getLoc()) << "calls nest deeper than the limit of " << maxDepth;
      extent = {extent.ops + inner.ops, std::max(extent.depth, inner.depth + 1)};
      if (extent.ops > graph::maxOps)
        return refuseSize(call);
      called.insert(callee);
    }
    extents[callers.pop_back_val()] = extent;
    return success();
  }

  /// As the layers of a stack are numbered, so that a report groups them.
  static void nameCalls(func::FuncOp caller) {
    llvm::StringMap<SmallVector<func::CallOp>> byCallee;
    for (auto call : caller.getOps<func::CallOp>())
      byCallee[call.getCallee()].push_back(call);
    for (const auto &[callee, calls] : byCallee)
      for (auto [number, call] : llvm::enumerate(calls)) {
        std::string name = callee.str() + (calls.size() > 1 ? "." + std::to_string(number) : "");
        if (describe(call->getLoc()).module.empty())
          call->setLoc(NameLoc::get(StringAttr::get(call->getContext(), name), call->getLoc()));
      }
  }

  LogicalResult expand(func::FuncOp entry) {
    Paster paster(model.getContext());
    InlinerConfig config;
    auto pending = llvm::to_vector(entry.getOps<func::CallOp>());
    std::ranges::reverse(pending);
    while (!pending.empty()) {
      func::CallOp call = pending.pop_back_val();
      if (failed(inlineRegion(paster, config.getCloneCallback(), &calleeOf(call).getBody(), call,
                              call.getOperands(), call.getResults())))
        return emitError(call.getLoc(), "cannot inline this call");
      for (Operation *op : llvm::reverse(paster.pasted)) {
        op->setLoc(within(call.getLoc(), op->getLoc()));
        if (auto inner = dyn_cast<func::CallOp>(op))
          pending.push_back(inner);
      }
      call.erase();
    }
    return success();
  }

  ModuleOp model;
  SymbolTable symbols;
  /// The functions that are being measured, each of which calls the next.
  SmallVector<func::FuncOp> callers;
  DenseMap<func::FuncOp, Extent> extents;
  DenseSet<func::FuncOp> called;
};

struct InlineCalls : impl::InlineCallsBase<InlineCalls> {
  void transform() override {
    if (failed(CallInliner(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace berth::model
