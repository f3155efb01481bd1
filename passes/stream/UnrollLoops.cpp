// UnrollLoops: writes out each iteration of each loop, as launches of the same kernels.
//
// A launch is a row of a table, so this costs no code. In return every later stage, the checker and
// both runtimes see only straight lines, and each iteration's buffers are placed like any others.
//
// Expects: kernels formed.
// Ensures: no plan.loop remains, and each entry lists the loops that it had; in a split entry, each
//   boundary lists those of its backward. Of the boundaries in loops only the first stays, and the
//   forward launches of later pieces are marked as such. A launch on a piece whose size varies has
//   the numbers of its iterations.

#define GEN_PASS_DEF_UNROLLLOOPS
#include "passes/Passes.h"

#include "mlir/IR/IRMapping.h"
#include "llvm/ADT/MapVector.h"

using namespace mlir;

namespace berth::stream {
namespace {

class Unroller {
public:
  explicit Unroller(plan::EntryOp entry) : entry(entry), b(entry.getContext()) {}

  void run() {
    if (entry.getOps<plan::LoopOp>().empty())
      return;
    listLoops();

    isPastBoundary = !entry.getOps<plan::BoundaryOp>().empty();
    for (auto loop : llvm::make_early_inc_range(entry.getOps<plan::LoopOp>())) {
      b.setInsertionPoint(loop);
      IRMapping values;
      loop.replaceAllUsesWith(unroll(loop, values));
      loop.erase();
    }
    // The last iteration's counter, for one.
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(entry.front())))
      if (op.getNumResults() > 0 && op.use_empty())
        op.erase();
      else if (starts.contains(&op))
        delay(&op);
  }

private:
  void listLoops() {
    llvm::MapVector<Operation *, SmallVector<Attribute>> lists;
    Operation *owner = entry;
    for (Operation &op : entry.front()) {
      if (isa<plan::BoundaryOp>(op) && entry.getKind() == plan::EntryKind::split)
        owner = &op;
      op.walk<WalkOrder::PreOrder>([&](plan::LoopOp loop) { summarize(loop, lists[owner]); });
    }
    for (const auto &[op, summaries] : lists)
      if (op == entry)
        entry.setLoopsAttr(b.getArrayAttr(summaries));
      else
        op->setAttr(plan::loopsAttribute, b.getArrayAttr(summaries));
  }

  /// A loop that goes on from another's results is that one's short last piece.
  void summarize(plan::LoopOp loop, SmallVectorImpl<Attribute> &summaries) {
    auto previous = loop.getInitial().back().getDefiningOp<plan::LoopOp>();
    if (previous && previous.getLoc() == loop.getLoc() && loop.getCount() == 1)
      return;
    bool shortLast = llvm::any_of(loop.getResults().back().getUsers(), [&](Operation *user) {
      return isa<plan::LoopOp>(user) && user->getLoc() == loop.getLoc() &&
             cast<plan::LoopOp>(user).getCount() == 1;
    });
    int64_t pieces = loop.getCount() + (shortLast ? 1 : 0);
    bool stretches = !loop->getParentOfType<plan::LoopOp>() && bounded::stretches(loop);
    summaries.push_back(b.getArrayAttr(
        {b.getI64IntegerAttr(pieces), LocationAttr(loop.getLoc()), b.getBoolAttr(stretches)}));
  }

  SmallVector<Value> unroll(plan::LoopOp loop, IRMapping &values) {
    auto current = [&](ValueRange range) {
      return llvm::map_to_vector(range, [&](Value x) { return values.lookupOrDefault(x); });
    };
    SmallVector<Value> carried = current(loop.getInitial());
    for (Value initial : carried)
      if (auto launch = initial.getDefiningOp<plan::LaunchOp>();
          launch && launch.getInputs().empty())
        starts.insert(launch);

    Block &body = *loop.getBody();
    for (int64_t piece = 0; piece < loop.getCount(); ++piece) {
      values.map(body.getArguments(), carried);
      iterations.push_back(piece);
      bool wasForward = inForward;
      inForward |= !body.getOps<plan::BoundaryOp>().empty();
      for (Operation &op : body.without_terminator())
        copy(op, values);
      inForward = wasForward;
      iterations.pop_back();
      carried = current(body.getTerminator()->getOperands());
    }
    return carried;
  }

  void copy(Operation &op, IRMapping &values) {
    if (auto inner = dyn_cast<plan::LoopOp>(op)) {
      values.map(inner.getResults(), unroll(inner, values));
    } else if (isa<plan::BoundaryOp>(op)) {
      inForward = false;
      if (!std::exchange(isPastBoundary, true))
        b.clone(op);
    } else {
      Operation *launch = b.clone(op, values);
      if (inForward && isPastBoundary)
        launch->setAttr(plan::forwardAttribute, b.getUnitAttr());
      if (auto launched = dyn_cast<plan::LaunchOp>(op); launched && hasPieces(launched))
        launch->setAttr(plan::iterationsAttribute, b.getDenseI64ArrayAttr(iterations));
    }
  }

  /// Whether its kernel has a size that depends on the iteration.
  bool hasPieces(plan::LaunchOp launch) {
    auto [known, isNew] = kernelsWithPieces.try_emplace(launch.getKernelAttr());
    if (isNew)
      known->second = llvm::any_of(
          bounded::atomsIn(symbols.lookupNearestSymbolFrom(entry, launch.getKernelAttr())),
          [](const Atom *atom) { return atom->kind == Atom::Kind::Piece; });
    return known->second;
  }

  /// An accumulator need not exist before the first piece adds to it.
  void delay(Operation *start) {
    if (start->hasOneUse())
      start->moveBefore(*start->user_begin());
  }

  plan::EntryOp entry;
  OpBuilder b;
  bool isPastBoundary = false;
  bool inForward = false;
  DenseSet<Operation *> starts;
  Integers iterations;
  SymbolTableCollection symbols;
  DenseMap<Attribute, bool> kernelsWithPieces;
};

struct UnrollLoops : impl::UnrollLoopsBase<UnrollLoops> {
  void transform() override {
    for (auto entry : getOperation().getOps<plan::EntryOp>())
      Unroller(entry).run();
  }
};

} // namespace
} // namespace berth::stream
