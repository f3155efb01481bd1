// SkipNonfinite: leaves the state as it was when the gradients are not finite.
//
// Expects: `optimizer.skipped` from clip-gradients, and the optimizer attached.
// Ensures: an entry that writes that flag changes nothing while it is set, but for its outputs and
//   the random state. One that only accumulates cannot know yet; it leaves the model's buffers
//   alone if its own loss is not finite. Without `buffers`, those change regardless, as they do
//   under a GradScaler.
// Method: a select before each write, which fuses into the update. The host never has to wait.

#define GEN_PASS_DEF_SKIPNONFINITE
#include "dialects/graph/Entry.h"
#include "passes/Passes.h"
#include "passes/optimizer/Updates.h"

using namespace mlir;

namespace berth::optimizer {
namespace {

bool isSkipped(graph::WriteOp write, const SymbolTable &symbols, bool buffers) {
  auto buffer = symbols.lookup<graph::BufferOp>(write.getState());
  StringRef role = buffer ? buffer.getRole().value_or("buffer") : "";
  if (role == "buffer" && !buffers)
    return false;
  return role != "output" && role != "accumulator" && write.getState() != randomState.name();
}

void gateWrites(func::FuncOp entry, const SymbolTable &symbols, bool buffers) {
  Operation *end = entry.front().getTerminator();
  graph::ExprBuilder b(end);
  auto writes = llvm::to_vector(entry.getOps<graph::WriteOp>());
  const auto *flag = llvm::find_if(
      writes, [](graph::WriteOp write) { return write.getState() == skipped.name(); });
  graph::Expr skips = flag == writes.end() ? isNonfinite(b.of(end->getOperand(0)))
                                           : b.of(graph::WriteOp(*flag).getValue());
  // Writes that come before it is known have to wait.
  size_t early = flag - writes.begin();

  DenseMap<Attribute, Value> reads;
  for (auto read : entry.getOps<graph::ReadOp>())
    reads.try_emplace(read.getStateAttr(), read);
  for (auto [index, write] : llvm::enumerate(writes)) {
    if (!isSkipped(write, symbols, buffers))
      continue;
    if (index < early)
      write->moveBefore(end);
    b.setInsertionPoint(write);
    b.setLoc(write.getLoc());
    Value old = reads.lookup(write.getStateAttr());
    if (!old)
      old = graph::ReadOp::create(b, write.getValue().getType(), write.getStateAttr());
    write.getValueMutable().assign(select(skips, b.of(old), b.of(write.getValue())));
  }
}

struct SkipNonfinite : impl::SkipNonfiniteBase<SkipNonfinite> {
  using SkipNonfiniteBase::SkipNonfiniteBase;

  void transform() override {
    SymbolTable symbols(getOperation());
    for (auto entry : getOperation().getOps<func::FuncOp>())
      if (llvm::is_contained({graph::EntryKind::Train, graph::EntryKind::Update},
                             graph::entryKind(entry)))
        gateWrites(entry, symbols, buffers);
  }
};

} // namespace
} // namespace berth::optimizer
