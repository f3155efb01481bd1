// A decision is read from the IR that its pass leaves, or asked of the code that made it.

#include "compiler/report/Journal.h"

#include "dialects/graph/Entry.h"
#include "dialects/plan/PlanOps.h"
#include "passes/Rewriting.h"
#include "passes/autodiff/PackedBits.h"
#include "passes/kernels/SplitEntries.h"
#include "passes/quantize/WeightView.h"

using namespace mlir;

namespace berth::report {
namespace {

struct Watch : PassWrapper<Watch, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Watch)

  Watch(Journal &journal, Moment moment) : journal(journal), moment(moment) {}

  StringRef getName() const override { return "Watch"; }

  void runOnOperation() override {
    journal.observe(moment, getOperation());
    markAllAnalysesPreserved();
  }

  Journal &journal;
  Moment moment;
};

bool isComputed(Operation *op) {
  return op && op->getNumResults() > 0 &&
         !isa<graph::ReadOp, graph::ConstantOp, graph::BackwardOp>(op);
}

/// An op without a location of its own is located at its name, which its result's name precedes.
std::string nameInText(Operation *op, const llvm::SourceMgr &text) {
  auto place = op->getLoc()->findInstanceOf<FileLineColLoc>();
  const auto &file = text.getBufferInfo(text.getMainFileID());
  if (!place || place.getFilename() != file.Buffer->getBufferIdentifier())
    return "";
  const char *start = file.getPointerForLineNumber(place.getLine());
  if (!start || place.getColumn() == 0)
    return "";
  StringRef before = StringRef(start, file.Buffer->getBufferEnd() - start)
                         .take_front(place.getColumn() - 1)
                         .rtrim("= \t");
  return before.substr(before.rfind('%')).str();
}

/// Several saves may look at one tensor, and one that looks at a part keeps only that.
int64_t bytesOfSaves(func::FuncOp entry, bool packsBooleans) {
  DenseMap<Value, int64_t> elements;
  for (auto save : entry.getOps<graph::SaveOp>())
    if (Value whole = viewed(save.getInput());
        !save.use_empty() && isComputed(whole.getDefiningOp()))
      elements[whole] = std::min(elements[whole] + maxElementsOf(save), maxElementsOf(whole));
  int64_t bytes = 0;
  for (auto [whole, count] : elements)
    bytes += packsBooleans && autodiff::isWorthPacking(whole)
                 ? count / 8
                 : count * elementBytes(whole.getType());
  return bytes;
}

/// What launches and loops have made before the first boundary, and something reads after it.
int64_t bytesHeldAtBoundary(plan::EntryOp entry) {
  Operation *boundary = nullptr;
  entry.walk([&](plan::BoundaryOp op) { boundary = boundary ? boundary : op; });
  int64_t bytes = 0;
  for (; boundary && boundary != entry; boundary = boundary->getParentOp()) {
    auto isLate = [&](OpOperand &use) {
      Operation *user = use.getOwner();
      // A loop's accumulators start only when the first piece adds to them.
      return user != boundary && !isa<plan::WriteOp>(user) &&
             !boundary->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(boundary);
    };
    for (Operation *op = boundary->getPrevNode(); op; op = op->getPrevNode())
      for (Value result : op->getResults())
        if (!isa<plan::ReadOp>(op) && llvm::any_of(result.getUses(), isLate))
          bytes += bytesOf(result);
  }
  return bytes;
}

/// The terms that add up to a gradient are gradients too.
void markGradient(Value value, StringAttr parameter, DenseMap<Value, StringAttr> &gradients) {
  for (SmallVector<Value> pending = {value}; !pending.empty();) {
    Value term = viewed(pending.pop_back_val());
    Operation *op = term.getDefiningOp();
    if (!isComputed(op) || maxElementsOf(term) > maxElementsOf(value) ||
        !gradients.try_emplace(term, parameter).second)
      continue;
    if (isa<graph::AddOp>(op))
      llvm::append_range(pending, op->getOperands());
    else if (auto hasAxes = dyn_cast<graph::HasAxes>(op))
      if (std::optional<unsigned> addend = hasAxes.getAxisSignature().addend)
        pending.push_back(op->getOperand(*addend));
  }
}

/// The last forward result of each op of the model that is left.
DenseMap<const Site *, TensorType> survivors(func::FuncOp entry) {
  DenseMap<const Site *, TensorType> types;
  for (Operation &op : entry.front())
    if (const Provenance *provenance = provenanceOf(op.getLoc());
        provenance && provenance->site && provenance->part == Part::Forward && isComputed(&op) &&
        (provenance->site->isView || !isa<graph::ViewLike, graph::SaveOp>(op)))
      types[provenance->site] = typeOf(op.getResult(0));
  return types;
}

/// One tensor for each op of the model, however many ops it has become.
bool isQuantizedWeight(Value value) {
  std::optional<quantize::WeightView> view = quantize::WeightView::of(value);
  return view && view->matrix.getDefiningOp<graph::DequantizeOp>();
}

int64_t activationBytes(func::FuncOp entry) {
  int64_t bytes = 0;
  for (auto [site, type] : survivors(entry))
    bytes += site->isView ? 0 : bytesOf(type);
  return bytes;
}

} // namespace

StringRef modelEntryOf(const EntryReport &entry) {
  return StringRef(entry.name)
      .drop_back(entry.kind == plan::EntryKind::forward ? kernels::split::forwardSuffix.size() : 0);
}

std::unique_ptr<Pass> Journal::watch(Moment moment) {
  return std::make_unique<Watch>(*this, moment);
}

void Journal::observe(Moment moment, ModuleOp module) {
  if (moment == Moment::Bound) {
    if (withReasons)
      bound = module.clone();
    return;
  }
  for (auto entry : module.getOps<func::FuncOp>()) {
    if (moment == Moment::Written)
      nameSites(entry);
    else if (moment == Moment::Differentiated)
      divideIntoParts(entry);
    else if (moment == Moment::SavesPruned)
      nameTensors(entry);
    noteSizes(moment, entry);
    if (withReasons)
      noteReasons(moment, entry);
  }
}

void Journal::tag(Operation *op, Provenance provenance) {
  op->setLoc(withProvenance(op->getLoc(), provenances.emplace_back(provenance)));
}

void Journal::nameSites(func::FuncOp entry) {
  for (Operation &op : entry.front())
    if (isComputed(&op) && !isQuantizedWeight(op.getResult(0)))
      tag(&op, {&sites.emplace_back(Site{op.getName().stripDialect(), nameInText(&op, *text),
                                         op.getLoc(), entry.getSymNameAttr(),
                                         typeOf(op.getResult(0)), isa<graph::ViewLike>(op)})});
}

/// What lies before the boundary but leads to no result or write is there for a derivative.
void Journal::divideIntoParts(func::FuncOp entry) {
  auto boundaries = entry.getOps<graph::BackwardOp>();
  if (boundaries.empty())
    return;
  Operation *boundary = *boundaries.begin();
  DenseSet<Operation *> forward = {entry.front().getTerminator()};
  bool isBackward = true;
  for (Operation &op : llvm::reverse(entry.front().without_terminator())) {
    isBackward &= &op != boundary;
    const Provenance *known = provenanceOf(op.getLoc());
    if (auto gradient = dyn_cast<graph::GradientOp>(op)) {
      auto symbol = dyn_cast<FlatSymbolRefAttr>(gradient.getOf());
      StringAttr name =
          symbol ? symbol.getAttr()
                 : StringAttr::get(
                       op.getContext(),
                       graph::inputName(entry, cast<IntegerAttr>(gradient.getOf()).getInt()));
      tag(&op, {.part = Part::Update, .parameter = name});
    } else if (!isBackward &&
               (op.getNumResults() == 0 || llvm::any_of(op.getUsers(), [&](Operation *user) {
                  return forward.contains(user);
                }))) {
      forward.insert(&op);
    } else if (isComputed(&op)) {
      tag(&op, {known ? known->site : nullptr, isBackward ? Part::Backward : Part::Derivative});
    }
  }
}

/// From here on a tensor is only cut, copied or fused, so each gets a provenance of its own.
void Journal::nameTensors(func::FuncOp entry) {
  DenseMap<Value, StringAttr> gradients;
  for (auto gradient : entry.getOps<graph::GradientOp>())
    if (const Provenance *update = provenanceOf(gradient.getLoc()))
      markGradient(gradient.getValue(), update->parameter, gradients);

  bool isBackward = false;
  for (Operation &op : entry.front()) {
    isBackward |= isa<graph::BackwardOp>(op);
    if (auto save = dyn_cast<graph::SaveOp>(op)) {
      save->setLoc(locationOf(viewed(save.getInput())));
    } else if (isComputed(&op)) {
      const Provenance *known = provenanceOf(op.getLoc());
      Provenance own = known ? *known : Provenance{};
      if (isBackward && own.part == Part::Forward)
        own.part = own.site ? Part::Redone : Part::Backward;
      SmallVector<Location, 2> results;
      for (Value result : op.getResults()) {
        own.type = typeOf(result);
        own.parameter = gradients.lookup(result);
        results.push_back(withProvenance(op.getLoc(), provenances.emplace_back(own)));
      }
      op.setLoc(withResults(results.front(), results));
    }
  }
}

void Journal::noteSizes(Moment moment, func::FuncOp entry) {
  if (graph::entryKind(entry) == graph::EntryKind::Evaluate)
    return;
  std::vector<Saving> &savings = savingsByEntry[entry.getSymName()];
  if (moment == Moment::Written) {
    savings.push_back({SavingPass::None, activationBytes(entry)});
  } else if (moment == Moment::Simplified) {
    savings.push_back({SavingPass::Simplify, activationBytes(entry)});
  } else if (moment == Moment::SlicesPushed) {
    savings.push_back({SavingPass::PushSlices, activationBytes(entry)});
  } else if (moment == Moment::Differentiated) {
    savings.push_back({SavingPass::Differentiate, bytesOfSaves(entry, false)});
  } else if (moment == Moment::FrozenPruned) {
    savings.push_back({SavingPass::PruneFrozen, bytesOfSaves(entry, false)});
  } else if (moment == Moment::SavesPruned) {
    savings.push_back({SavingPass::PruneSaved, bytesOfSaves(entry, false)});
    savings.push_back({SavingPass::PackBooleans, bytesOfSaves(entry, true)});
  }
}

void Journal::noteReasons(Moment moment, func::FuncOp entry) {
  DenseMap<const Site *, TensorType> left = survivors(entry);
  for (const Site &site : sites) {
    if (site.entry != entry.getSymNameAttr())
      continue;
    SiteFate &fate = fates[&site];
    TensorType type = left.lookup(&site);
    if (moment == Moment::SlicesPushed) {
      fate.simplifiedAway = !type;
      if (type && type.getNumElements().highest() < site.type.getNumElements().highest())
        fate.narrowedTo = type;
    } else if (moment == Moment::LayersExpanded) {
      fate.folded = !type && !fate.simplifiedAway;
    }
  }
  if (entry.getOps<graph::BackwardOp>().empty())
    return;

  if (moment == Moment::Differentiated || moment == Moment::FrozenPruned) {
    for (auto [site, need] : needsOfSites(entry))
      (moment == Moment::FrozenPruned ? fates[site].need : fates[site].needIfAllTrained) = need;
  } else if (moment == Moment::LayersExpanded) {
    for (auto [value, cause] : autodiff::explainSavedValues(entry, autodiff::StableValues(entry)))
      causes[viewed(value)] = cause;
  } else if (moment == Moment::SavesPruned) {
    for (auto [value, need] : needsOfSaves(entry))
      if (const Provenance *provenance = provenanceOf(value))
        keepings[provenance] = {need, causes.lookup(value)};
    for (auto [site, source] : sourcesOfRedone(entry))
      fates[site].redoneFrom = source;
  }
}

void Journal::noteLowered(SavingPass pass, plan::EntryOp entry, int64_t peakBytes) {
  if (auto savings = savingsByEntry.find(entry.getSymName()); savings != savingsByEntry.end())
    savings->second.push_back({pass, bytesHeldAtBoundary(entry), peakBytes});
  if (!withReasons || pass != SavingPass::Stream)
    return;
  entry.walk([&](plan::LaunchOp launch) {
    if (!launch->getParentOfType<plan::LoopOp>())
      return;
    for (Value result : launch.getResults()) {
      madeInLoops.insert(provenanceOf(result));
      if (launch->hasAttr(plan::redoneAttribute))
        redoneByLoops.insert(provenanceOf(result));
    }
  });
}

void Journal::forgetSearch(StringAttr entry) {
  if (auto savings = savingsByEntry.find(entry); savings != savingsByEntry.end())
    std::erase_if(savings->second, [](const Saving &s) { return s.peakBytes.has_value(); });
  for (auto *tensors : {&madeInLoops, &redoneByLoops})
    for (const Provenance *tensor : llvm::to_vector(*tensors))
      if (tensor && tensor->site && tensor->site->entry == entry)
        tensors->erase(tensor);
}

std::vector<Saving> Journal::savings(const MemoryReport &report) const {
  const EntryReport &main = report.mainEntry();
  std::vector<Saving> all = savingsByEntry.lookup(modelEntryOf(main));
  if (all.empty())
    return all;
  all.push_back({SavingPass::Rematerialize, main.savedBytes, main.peak.liveBytes});
  // The search counts a split entry as one call, with what it saves in the arena.
  if (main.kind == plan::EntryKind::forward)
    for (Saving &saving : all)
      saving.peakBytes.reset();
  return all;
}

} // namespace berth::report
