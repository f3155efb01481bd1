#include "compiler/report/Explainer.h"

#include "compiler/Sizes.h"
#include "compiler/report/Wording.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/stream/Obstacle.h"

#include "llvm/ADT/StringMap.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using llvm::formatv;

namespace berth::report {
namespace {

std::string siteText(const Site &site) {
  return titleAndPlace(titleOf({&site}), describe(site.location));
}

/// For an op or a launch.
std::string workText(Location location) {
  const Provenance *provenance = provenanceOf(location);
  std::string title = provenance ? titleOf(*provenance) : "";
  if (provenance && provenance->parameter)
    return "the " + printable(title);
  return "the " + titleAndPlace(title.empty() ? "kernel" : title, describe(location));
}

std::string gradientText(const Need &need) {
  std::string text = "the gradient of " + printable(need.gradient.str());
  return need.gradients > 1 ? text + " and " + countText(need.gradients - 1, "other", "others")
                            : text;
}

std::string needText(const Need &need) {
  std::string what = "it";
  if (need.through)
    what = (need.through == need.reader ? "its result" : "the " + siteText(*need.through)) +
           ", which is redone from this";
  return formatv("the backward of {0} reads {1}, on the way to {2}", siteText(*need.reader), what,
                 gradientText(need));
}

std::string keptForText(autodiff::KeptFor cause, const Site *site) {
  switch (cause) {
  case autodiff::KeptFor::SmallestCut:
    return "Redoing it would mean keeping at least as much of something else.";
  case autodiff::KeptFor::Comparison:
    return "It compares floats, and a redone one could differ in its last bits.";
  case autodiff::KeptFor::LongToRedo:
    return "Redoing it would take too long a chain of ops.";
  case autodiff::KeptFor::NotPointwise:
    return formatv("To redo it takes {0}, not just elementwise work.",
                   site ? "the " + site->op.str() : "a kernel");
  }
  llvm_unreachable("unknown cause");
}

std::string obstacleText(const stream::Obstacle &obstacle) {
  std::string op = workText(obstacle.op->getLoc());
  // Passes add views, which have the provenance of the op that they serve.
  StringRef name = obstacle.op->getName().stripDialect();
  if (const Provenance *own = provenanceOf(obstacle.op->getLoc());
      isa<graph::ViewLike>(obstacle.op) && own && own->site && own->site->op != name)
    op = formatv("a {0} for {1}", name, op);
  switch (obstacle.kind) {
  case stream::Obstacle::Kind::Mixes:
    return op + (isa<graph::ReshapeOp>(obstacle.op) ? " interleaves its pieces with another axis"
                                                    : " needs all of that axis at once");
  case stream::Obstacle::Kind::WaitsForAll:
    return op + " needs a total over every piece before it can use one";
  case stream::Obstacle::Kind::ReadsAcross:
    return op + " pairs each piece with all the others";
  case stream::Obstacle::Kind::Uneven:
    return "no size of piece also suits " + op;
  case stream::Obstacle::Kind::NoGain:
    return "what follows from it is as large, and is needed whole";
  }
  llvm_unreachable("unknown obstacle");
}

StringRef whyNoLoop(const PlanOptions &options) {
  if (options.smallest)
    return "no loop that the search tried here made the plan smaller";
  return options.budget ? "the fastest plan within the budget does without"
                        : "with no budget to meet, that is not worth its time";
}

bool isForwardWork(const Provenance *provenance) {
  return provenance && (provenance->part == Part::Forward || provenance->part == Part::Derivative);
}

/// A layer also makes statistics and masks.
bool isResultOfSite(const Provenance &provenance, const SiteFate &fate) {
  if (!provenance.site || provenance.part != Part::Forward || !provenance.type)
    return false;
  TensorType result = fate.narrowedTo ? fate.narrowedTo : provenance.site->type;
  return result.getNumElements() == provenance.type.getNumElements() &&
         result.getElementType().isFloat() == provenance.type.getElementType().isFloat();
}

Reason whyNarrowed(const Site &site, const SiteFate &fate) {
  return {Verdict::Narrowed, "rows",
          formatv("only {0} of {1} is computed, since nothing uses the other rows.",
                  typeText(fate.narrowedTo), typeText(site.type))};
}

/// Whether it has a size that the step computes.
bool hasCountedRows(Value tensor, ModuleOp module) {
  ArrayRef<Size> given = plan::givenSizes(module);
  return llvm::any_of(bounded::atomsIn(tensor.getType()), [&](const Atom *atom) {
    return atom->kind == Atom::Kind::Symbol && !llvm::is_contained(given, atom->size());
  });
}

StringRef whyAway(plan::Space space) {
  return space == plan::Space::ranks
             ? "the ranks divide it between them"
             : "the budget has no room left for it, since what stays saves more time for its size";
}

/// What the copies of one tensor have in common.
const void *identityOf(Location location) {
  const void *provenance = provenanceOf(location);
  return provenance ? provenance : location.getAsOpaquePointer();
}

Reason whyBound(MemoryKind kind) {
  auto persistent = [](const char *text) { return Reason{Verdict::Persistent, text, text}; };
  switch (kind) {
  case MemoryKind::Frozen:
    return persistent("a frozen weight, with no gradient and no optimizer state.");
  case MemoryKind::Quantized:
    return persistent("the codes or scales of a frozen weight, which products expand in tiles.");
  case MemoryKind::Trainable:
    return persistent("a trainable weight.");
  case MemoryKind::Optimizer:
    return persistent("the optimizer's state, which goes from step to step.");
  case MemoryKind::Accumulator:
    return persistent("a sum over the calls since the last update.");
  case MemoryKind::Input:
    return persistent("an input. Backward reads it where it lies, so it is not saved again.");
  case MemoryKind::Output:
    return persistent("a result, which must outlast the call.");
  case MemoryKind::Gradient:
    return {Verdict::Gradient, "bound", "it lies outside the arena, since it outlasts the call."};
  case MemoryKind::Saved:
    return {Verdict::Kept, "block", "the block that holds all that forward saves for backward."};
  default:
    return persistent("a buffer or constant of the model, which the step leaves as it is.");
  }
}

} // namespace

StringRef keyOf(Verdict verdict) {
  constexpr const char *keys[] = {"kept",    "gradient",   "recomputed", "moved",
                                  "dropped", "persistent", "temporary",  "workspace",
                                  "removed", "narrowed",   "streamed",   "whole"};
  return keys[static_cast<size_t>(verdict)];
}

std::vector<std::string> Finding::sentences() const {
  std::vector<std::string> lines;
  for (const Reason &reason : reasons) {
    bool hasSize = lines.empty() && bytes > 0 && reason.verdict != Verdict::Dropped;
    lines.push_back(formatv("{0}{1}: {2}", keyOf(reason.verdict),
                            hasSize ? ", " + formatSize(bytes) : "", reason.text));
  }
  return lines;
}

Explainer::Explainer(const PlannedModel &model, const PlanOptions &options,
                     const EntryReport &entry)
    : model(model), journal(*model.journal), options(options), entry(entry),
      hasBackward(entry.kind == plan::EntryKind::train || entry.kind == plan::EntryKind::forward),
      symbols(model.module.get()) {
  auto function = model.module.get().lookupSymbol<plan::EntryOp>(entry.name);
  stored = listStoredTensors(function);
  // A loop that computes things again marks only its routines, and the rest follows from them.
  for (auto launch : function.getOps<plan::LaunchOp>()) {
    launches.push_back(launch);
    if (transferOf(launch, symbols)) {
      if (FlatSymbolRefAttr binding = launch.getNumResults() ? bindingMovedBy(launch) : nullptr)
        transfers[binding.getAttr().getAsOpaquePointer()].push_back(std::ssize(launches) - 1);
      else if (launch.getNumResults() > 0)
        transfers[identityOf(launch.getLoc())].push_back(std::ssize(launches) - 1);
      continue;
    }
    auto followsRedone = [&](Value x) { return redoneLaunches.contains(x.getDefiningOp()); };
    if (launch->hasAttr(plan::redoneAttribute) || (isForwardWork(provenanceOf(launch.getLoc())) &&
                                                   llvm::any_of(launch.getInputs(), followsRedone)))
      redoneLaunches.insert(launch);
  }
  explainBindings();
  explainStored();
  explainUnstored();
}

void Explainer::explainBindings() {
  llvm::StringMap<int64_t> savedOnlyFor;
  for (auto &[provenance, keeping] : journal.keepings)
    if (keeping.need.gradients == 1 && provenance->site &&
        provenance->site->entry == modelEntryOf(entry))
      savedOnlyFor[keeping.need.gradient] += 1;
  for (const TensorReport &tensor :
       llvm::concat<const TensorReport>(model.report.bindings, model.report.away)) {
    auto name = StringAttr::get(model.module.get().getContext(), tensor.name);
    if (!findingOfBinding.try_emplace(name, findings.size()).second)
      continue;
    bool isOffloaded = tensor.space == plan::Space::host || tensor.space == plan::Space::file;
    Finding finding = {tensor.name, {}, tensor.type, tensor.bytes, isOffloaded ? 0 : tensor.bytes};
    finding.reasons = {whyBound(tensor.kind)};
    if (llvm::is_contained(entry.changedBuffers, tensor.name))
      finding.reasons = {{Verdict::Persistent, "changed", "a buffer that each step changes."}};
    finding.names = {tensor.name};
    if (int64_t count = savedOnlyFor.lookup(tensor.name); count > 0)
      finding.reasons.front().text += formatv(" {0} saved for its gradient alone.",
                                              countText(count, "tensor is", "tensors are"));
    if (ArrayAttr aliases = symbols.lookup<plan::BindingOp>(tensor.name).getAliasesAttr())
      for (StringRef alias : aliases.getAsValueRange<StringAttr>()) {
        finding.names.push_back(alias.str());
        finding.reasons.front().text += " It is also " + printable(alias.str()) + ".";
      }
    if (tensor.space != plan::Space::device) {
      finding.reasons.insert(
          finding.reasons.begin(),
          whyMoved(transfers.lookup(name.getAsOpaquePointer()), whyAway(tensor.space)));
    }
    findings.push_back(std::move(finding));
  }
}

Reason Explainer::whyMoved(ArrayRef<int64_t> positions, StringRef why) const {
  constexpr size_t listed = 3;
  SmallVector<std::string> events;
  int64_t bytes = 0;
  for (int64_t position : positions) {
    plan::LaunchOp launch = launches[position];
    plan::TransferOp transfer = transferOf(launch, symbols);
    bytes += bytesOf(transfer);
    if (events.size() == listed)
      continue;
    Operation *reader = nullptr;
    for (Operation *user : launch->getUsers())
      if (user->getNumResults() > 0 && (!reader || user->isBeforeInBlock(reader)))
        reader = user;
    bool isFetch = transfer.getMotion() == plan::Motion::fetch;
    events.push_back(formatv("{0} from launch {1:n}{2}", isFetch ? "fetched" : "stored", position,
                             isFetch && reader ? " for " + workText(reader->getLoc()) : ""));
  }
  if (positions.empty())
    return {Verdict::Moved, why, (why + ". This entry does not use it.").str()};
  return {Verdict::Moved, why,
          formatv("{0}. It is {1}{2}: {3} in {4}.", why, llvm::join(events, ", "),
                  positions.size() > listed ? ", and so on" : "", formatSize(bytes),
                  countText(std::ssize(positions), "transfer", "transfers"))};
}

void Explainer::explainStored() {
  llvm::MapVector<std::pair<const void *, unsigned>, Copies> groups;
  for (const StoredTensor &tensor : stored) {
    if (tensor.kind == MemoryKind::Fetched) {
      findingOfStored.push_back(findingOfBinding.at(bindingMovedBy(tensor.launch).getAttr()));
      continue;
    }
    auto [group, fresh] = groups.try_emplace({identityOf(tensor.location()), tensor.value ? 0 : 1});
    group->second.push_back(&tensor);
    findingOfStored.push_back(findings.size() + (group - groups.begin()));
  }
  for (const Copies &copies : llvm::make_second_range(groups)) {
    const Provenance *provenance = provenanceOf(copies.front()->location());
    findings.push_back(explainCopies(copies, provenance));
    if (auto moves = transfers.find(identityOf(copies.front()->location()));
        moves != transfers.end() && copies.front()->value) {
      std::vector<Reason> &reasons = findings.back().reasons;
      std::erase_if(reasons, [](const Reason &reason) {
        return reason.verdict == Verdict::Dropped || reason.verdict == Verdict::Temporary;
      });
      reasons.insert(reasons.begin(),
                     whyMoved(moves->second, "it waits outside the device between its uses, which "
                                             "lowers the peak for less than recomputing would"));
    }
    if (provenance && copies.front()->value &&
        isResultOfSite(*provenance, journal.fates.lookup(provenance->site)))
      explained.insert(provenance->site);
  }

  DenseMap<Operation *, size_t> atPeak;
  for (auto [number, tensor] : llvm::enumerate(stored))
    if (tensor.alloc && tensor.first <= entry.peak.launch &&
        entry.peak.launch < tensor.alloc.getLiveAttr()[1])
      atPeak[tensor.alloc] = number;
  for (size_t number : llvm::make_second_range(atPeak))
    findings[findingOfStored[number]].bytesAtPeak += stored[number].bytes();
}

void Explainer::explainUnstored() {
  for (const Site &site : journal.sites) {
    if (site.entry != modelEntryOf(entry) || explained.contains(&site))
      continue;
    SiteFate fate = journal.fates.lookup(&site);
    Finding finding = {titleOf({&site}), describe(site.location), typeText(site.type)};
    finding.site = &site;
    if (site.isView) {
      finding.reasons = {{Verdict::Removed, "view", "it is a view, which takes no memory."}};
    } else if (fate.simplifiedAway) {
      finding.reasons = {{Verdict::Removed, "simplified",
                          "it is unused, known ahead of time, or the same as another tensor."}};
    } else if (fate.folded) {
      finding.reasons = {{Verdict::Removed, "folded",
                          "the routine beside it does this work, so its result is that one's."}};
    } else {
      finding.reasons = {whyDropped(site)};
      finding.reasons.front().text += " It is never stored: the kernels that use it compute it.";
    }
    if (fate.narrowedTo && !site.isView)
      finding.reasons.push_back(whyNarrowed(site, fate));
    findings.push_back(std::move(finding));
  }
}

bool Explainer::isRedone(const StoredTensor &tensor) const {
  return redoneLaunches.contains(tensor.launch);
}

/// A loop that spans forward and backward lies after the boundary, so there only the readers tell.
bool Explainer::isKept(const StoredTensor &tensor, const Provenance *provenance) const {
  if (isRedone(tensor) || tensor.kind == MemoryKind::Saved)
    return !isRedone(tensor);
  return tensor.inBackward && journal.keepings.contains(provenance) &&
         !isForwardWork(provenanceOf(launches[tensor.last]->getLoc()));
}

std::string Explainer::lastReaderOf(const StoredTensor &tensor) const {
  return workText(launches[tensor.last]->getLoc());
}

Finding Explainer::explainCopies(const Copies &copies, const Provenance *provenance) const {
  auto largestOf = [](const Copies &some) -> const StoredTensor & {
    return **std::ranges::max_element(some, {}, &StoredTensor::bytes);
  };
  const StoredTensor &largest = largestOf(copies);
  Finding finding = {provenance ? titleOf(*provenance) : "", describe(largest.location()), "",
                     largest.bytes()};
  finding.site = provenance ? provenance->site : nullptr;
  if (!largest.value) {
    bool byThread = options.target.kind == TargetKind::Cpu;
    finding.reasons = {{Verdict::Workspace, "",
                        formatv("its kernel's scratch memory, for that one launch.{0}",
                                byThread ? " Fewer threads may need less." : "")}};
    return finding;
  }
  finding.type =
      typeText(provenance && provenance->type ? Type(provenance->type) : largest.value.getType());
  if (provenance && provenance->parameter) {
    finding.names = {provenance->parameter.str()};
    finding.origin = {};
  }

  Copies kept = llvm::filter_to_vector(copies, [&](auto *x) { return isKept(*x, provenance); });
  Copies redone = llvm::filter_to_vector(copies, [&](auto *x) { return isRedone(*x); });
  SiteFate fate = journal.fates.lookup(finding.site);
  bool isResult = provenance && isResultOfSite(*provenance, fate);
  if (largest.kind == MemoryKind::Gradient) {
    StringRef how = journal.madeInLoops.contains(provenance)
                        ? "each piece of a loop adds to it, so it lives through the loop, and until"
                        : "it lives until";
    finding.reasons = {{Verdict::Gradient, how,
                        formatv("{0} {1} has read it.", how, lastReaderOf(*copies.back()))}};
  } else if (!redone.empty()) {
    finding.reasons = {whyRecomputed(largestOf(redone), provenance)};
  } else if (kept.empty() && isResult && hasBackward) {
    finding.reasons = {whyDropped(*finding.site)};
    finding.reasons.front().text += formatv(" Its {0} are free once {1} has read it.",
                                            formatSize(finding.bytes), lastReaderOf(largest));
  } else if (kept.empty()) {
    StringRef what = provenance && provenance->part == Part::Redone
                         ? "backward redoes it, which is cheap, and it lives"
                         : "it lives";
    finding.reasons = {{Verdict::Temporary, what,
                        formatv("{0} for {1}, until {2} has read it.", what,
                                countText(largest.last - largest.first + 1, "launch", "launches"),
                                lastReaderOf(largest))}};
  }
  if (!kept.empty() && largest.kind != MemoryKind::Gradient) {
    finding.bytes = largestOf(kept).bytes();
    finding.reasons.insert(finding.reasons.begin(), whyKept(largestOf(kept), provenance));
  }
  if (isResult && fate.narrowedTo)
    finding.reasons.push_back(whyNarrowed(*finding.site, fate));
  if (provenance && provenance->type && !provenance->isGradient())
    explainShape(kept.empty() ? copies : kept, *provenance, finding);
  return finding;
}

void Explainer::explainShape(const Copies &copies, const Provenance &provenance,
                             Finding &finding) const {
  const StoredTensor &largest = **std::ranges::max_element(copies, {}, &StoredTensor::bytes);
  bool isPacked = provenance.type.getElementType().isInteger(1) &&
                  getElementTypeOrSelf(largest.value).isInteger(8);
  if (isPacked)
    finding.reasons.push_back(
        {Verdict::Narrowed, "bits", "it holds booleans, which are saved as one bit each."});
  if (hasCountedRows(largest.value, model.module.get()))
    finding.reasons.push_back(
        {Verdict::Narrowed, "live",
         "each call computes only the rows that a mask selects, in room for all of them."});
  int64_t elements = maxElementsOf(largest.value) * (isPacked ? 8 : 1);
  int64_t pieces = llvm::divideCeilSigned(llvm::product_of(provenance.type.getBounds()), elements);
  if (pieces > 1 && journal.madeInLoops.contains(&provenance))
    finding.reasons.push_back(
        {Verdict::Streamed, "",
         formatv("a loop makes it in {0:n} pieces; whole, it would take {1}.", pieces,
                 formatSize(bytesOf(provenance.type) / (isPacked ? 8 : 1)))});
  else if (!isPacked)
    finding.whole = &provenance;
}

Reason Explainer::whyKept(const StoredTensor &tensor, const Provenance *provenance) const {
  // The schedule may keep what prune-saved did not, to redo something else from it.
  Operation *last = launches[tensor.last];
  if (auto keeping = journal.keepings.find(provenance); keeping != journal.keepings.end())
    return {Verdict::Kept, "saved",
            needText(keeping->second.need) + ". " +
                keptForText(keeping->second.cause, provenance->site)};
  if (!journal.madeInLoops.contains(provenance) && last->getNumResults() > 0 &&
      journal.madeInLoops.contains(provenanceOf(last->getResult(0))))
    return {Verdict::Kept, "invariant",
            formatv("it is made once, before a loop in whose every piece {0} reads it.",
                    lastReaderOf(tensor))};
  if (redoneLaunches.contains(last))
    return {Verdict::Kept, "checkpoint",
            formatv("no derivative reads it, but {0} is computed again from it.",
                    lastReaderOf(tensor))};
  if (!tensor.alloc)
    return {Verdict::Kept, "block", "backward computes again from it what forward dropped."};
  return {Verdict::Kept, "late",
          formatv("forward makes it, and {0} is the last to read it.", lastReaderOf(tensor))};
}

Reason Explainer::whyRecomputed(const StoredTensor &tensor, const Provenance *provenance) const {
  bool byLoop = journal.redoneByLoops.contains(provenance);
  std::string text = byLoop ? "a loop in forward saves none of its pieces, and one in backward "
                              "makes them again"
                            : "it is dropped and made again later, which lowers the peak";
  auto kernel = model.module.get().lookupSymbol<plan::KernelOpInterface>(
      plan::LaunchOp(tensor.launch).getKernel());
  text += kernel.getFlops() > 0 ? ", at " + flopsText(kernel.getFlops()) + " each time."
                                : ", and takes no matmul.";
  if (auto keeping = journal.keepings.find(provenance); keeping != journal.keepings.end())
    text += " It is needed since " + needText(keeping->second.need) + ".";
  else if (Need need = journal.fates.lookup(provenance ? provenance->site : nullptr).need;
           need.reader && provenance->part != Part::Backward)
    text += " It is needed since " + needText(need) + ".";
  else
    text += " It is needed since " + lastReaderOf(tensor) + " reads it.";
  return {Verdict::Recomputed, byLoop ? "loop" : "schedule", text};
}

Reason Explainer::whyDropped(const Site &site) const {
  SiteFate fate = journal.fates.lookup(&site);
  if (!hasBackward)
    return {Verdict::Dropped, "no backward", "this entry has no backward."};
  if (fate.need.reader && fate.redoneFrom) {
    const Provenance *source = *fate.redoneFrom;
    return {Verdict::Dropped, "redone",
            formatv("the backward of {0} needs it, but redoes it cheaply from {1}.",
                    siteText(*fate.need.reader),
                    source && source->site ? "the " + siteText(*source->site)
                                           : "what is there anyway")};
  }
  if (fate.need.reader)
    return {Verdict::Dropped, "derived",
            formatv("the backward of {0} needs only something that is made from it.",
                    siteText(*fate.need.reader))};
  if (const Need &need = fate.needIfAllTrained; need.reader)
    return {Verdict::Dropped, "frozen",
            formatv("the backward of {0} would read it, but only on the way to {1}, {2} frozen.",
                    siteText(*need.reader), gradientText(need),
                    need.gradients > 1 ? "which are all" : "which is")};
  return {Verdict::Dropped, "unread", "no derivative reads it."};
}

void Explainer::explainAxes(Finding &finding) {
  if (boundValues.empty())
    journal.bound.get().walk([&](Operation *op) {
      for (OpResult result : op->getResults())
        if (const Provenance *provenance = provenanceOf(result);
            provenance && provenance->type == result.getType())
          boundValues.try_emplace(provenance, result);
    });
  OpResult tensor = finding.whole ? boundValues.lookup(finding.whole) : OpResult();
  for (int64_t axis = 0; tensor && axis < rankOf(tensor); ++axis) {
    int64_t size = boundsOf(tensor)[axis];
    if (size == 1)
      continue;
    std::optional<stream::Obstacle> obstacle = stream::findObstacle(tensor, axis);
    finding.reasons.push_back({Verdict::Whole, obstacle ? "obstacle" : "choice",
                               obstacle ? formatv("axis {0} (of {1:n}) cannot be streamed: {2}.",
                                                  axis, size, obstacleText(*obstacle))
                                              .str()
                                        : formatv("axis {0} (of {1:n}) could be streamed, but {2}.",
                                                  axis, size, whyNoLoop(options))
                                              .str()});
  }
}

} // namespace berth::report
