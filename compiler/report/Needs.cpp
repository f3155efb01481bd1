#include "compiler/report/Needs.h"

#include "dialects/graph/GraphOps.h"
#include "passes/Rewriting.h"

#include "llvm/ADT/BitVector.h"

using namespace mlir;

namespace berth::report {
namespace {

Provenance provenanceOr(Operation *op, Part part) {
  const Provenance *known = provenanceOf(op->getLoc());
  return known ? *known : Provenance{.part = part};
}

/// The gradients that follow from each op. They are numbered in program order.
class GradientReach {
public:
  explicit GradientReach(func::FuncOp entry) {
    for (auto gradient : entry.getOps<graph::GradientOp>()) {
      reached[gradient].resize(names.size() + 1);
      reached[gradient].set(names.size());
      names.push_back(provenanceOr(gradient, Part::Update).parameter);
    }
    for (Operation &op : llvm::reverse(entry.front())) {
      if (isa<graph::BackwardOp>(op) || op.use_empty() ||
          provenanceOr(&op, Part::Forward).part == Part::Forward)
        continue;
      llvm::BitVector all;
      for (Operation *user : op.getUsers())
        addTo(all, user);
      reached[&op] = std::move(all);
    }
  }

  void addTo(llvm::BitVector &all, Operation *op) const {
    if (auto found = reached.find(op); found != reached.end())
      all |= found->second;
  }

  int firstOf(Operation *op) const {
    auto found = reached.find(op);
    return found == reached.end() ? -1 : found->second.find_first();
  }

  StringAttr name(int number) const { return names[number]; }

private:
  DenseMap<Operation *, llvm::BitVector> reached;
  SmallVector<StringAttr> names;
};

/// Of several readers, a direct one says most; then the last, which sets how long the value lives.
Need followToReaders(ArrayRef<Operation *> saves, const GradientReach &reach) {
  struct Path {
    Operation *op;
    const Site *through;
  };
  SmallVector<Path> pending;
  for (Operation *save : saves)
    pending.push_back({save, nullptr});
  DenseSet<Operation *> seen;
  llvm::BitVector gradients;
  std::optional<Path> best;
  for (size_t next = 0; next < pending.size(); ++next) {
    auto [op, through] = pending[next];
    for (Operation *user : op->getUsers()) {
      if (!seen.insert(user).second)
        continue;
      Provenance provenance = provenanceOr(user, Part::Backward);
      if (provenance.part != Part::Backward) {
        bool redoes = provenance.part == Part::Redone && !isa<graph::ViewLike>(user);
        pending.push_back({user, redoes ? provenance.site : through});
      } else if (reach.firstOf(user) >= 0) {
        reach.addTo(gradients, user);
        if (!best || (!through == !best->through ? best->op->isBeforeInBlock(user) : !through))
          best = {user, through};
      }
    }
  }
  if (!best)
    return {};
  return {provenanceOr(best->op, Part::Backward).site, best->through,
          reach.name(reach.firstOf(best->op)), static_cast<int64_t>(gradients.count())};
}

} // namespace

DenseMap<Value, Need> needsOfSaves(func::FuncOp entry) {
  DenseMap<Value, SmallVector<Operation *, 1>> saves;
  for (auto save : entry.getOps<graph::SaveOp>())
    saves[viewed(save.getInput())].push_back(save);
  GradientReach reach(entry);
  DenseMap<Value, Need> needs;
  for (const auto &[value, ofValue] : saves)
    if (Need need = followToReaders(ofValue, reach); need.reader)
      needs[value] = need;
  return needs;
}

DenseMap<const Site *, Need> needsOfSites(func::FuncOp entry) {
  DenseMap<Value, Need> needs = needsOfSaves(entry);
  DenseMap<const Site *, Need> bySite;
  for (Operation &op : llvm::reverse(entry.front()))
    for (Value result : op.getResults()) {
      Need need = needs.lookup(result);
      if (!need.reader || isa<graph::ConstantOp>(op))
        continue;
      Provenance provenance = provenanceOr(&op, Part::Forward);
      if (provenance.part == Part::Derivative) {
        for (Value operand : op.getOperands())
          needs.try_emplace(viewed(operand), need);
      } else if (provenance.site &&
                 provenance.site->type.getElementType() == getElementTypeOrSelf(result)) {
        bySite.try_emplace(provenance.site, need);
      }
    }
  return bySite;
}

DenseMap<const Site *, const Provenance *> sourcesOfRedone(func::FuncOp entry) {
  auto size = [](const Provenance *source) { return source ? bytesOf(source->type) : 0; };
  DenseMap<Value, const Provenance *> sources;
  DenseMap<const Site *, const Provenance *> bySite;
  for (Operation &op : entry.front()) {
    if (auto save = dyn_cast<graph::SaveOp>(op)) {
      sources[save] = provenanceOf(viewed(save.getInput()));
    } else if (Provenance own = provenanceOr(&op, Part::Forward); own.part == Part::Redone) {
      const Provenance *largest = nullptr;
      for (Value operand : op.getOperands())
        if (const Provenance *source = sources.lookup(operand); size(source) > size(largest))
          largest = source;
      sources[op.getResult(0)] = largest;
      if (const Provenance *&known = bySite[own.site]; size(largest) > size(known))
        known = largest;
    }
  }
  return bySite;
}

} // namespace berth::report
