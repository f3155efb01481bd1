// Each way of streaming is lowered to kernels, on a GPU with more or less room for its routines,
// and gives a frontier of schedules. What is explored never depends on the size of the budget,
// which only picks from the merged frontiers: so a larger budget cannot give a slower plan.
//
// With offloading, the budget also sets the size of the pieces in which state moves, and how much
// of it a schedule leaves room to keep.

#include "compiler/pipeline/Search.h"

#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/pipeline/Pipeline.h"
#include "compiler/report/Journal.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/Passes.h"
#include "passes/kernels/Places.h"
#include "passes/kernels/Workspace.h"
#include "passes/offload/Residence.h"
#include "passes/schedule/CostModel.h"
#include "passes/schedule/Rematerialize.h"
#include "passes/stream/Cut.h"

#include <bit>
#include <deque>

using namespace mlir;

namespace berth::pipeline {
namespace {

constexpr int64_t maxStepPieces = 64;
/// The limits on a routine's result that are tried, as fractions of the largest.
constexpr std::array<int64_t, 4> resultDivisors = {4, 8, 16, 64};
/// The next largest results get limits of their own if this many of them outweigh the peak.
constexpr int64_t resultsInPeak = 8;
/// A finer limit or room is tried only if the last brought the smallest peak down to this share.
constexpr double worthwhileShare = 0.97;
/// Unrolled plans are tables that a C++ compiler must read.
constexpr int64_t maxLaunches = 100'000;
/// Without a budget, a plan may take this much longer than the fastest.
constexpr double tolerableSlowdown = 1.03;
/// Or this much, if it then fits in the memory that a larger entry has taken.
constexpr double fittingSlowdown = 1.25;
/// Without a budget, a step keeps its order unless another brings its peak down to this share.
constexpr double rescheduledShare = 0.985;
/// A plan that redoes FLOPs is rated this much slower. The cost model cannot tell plans apart more
/// finely, and among equals, less arithmetic is the safer bet.
constexpr double redoMargin = 1.03;
/// The cost model rates every row as live, so a plan whose loop keeps it from skipping any is rated
/// this much slower.
constexpr double allRowsMargin = 1.25;
/// A slower plan is a candidate only if its peak is at most this share of the last one's.
constexpr double distinctShare = 0.995;
/// A plan whose pieces stretch may take this much more memory, and time at the bounds.
constexpr double stretchingCost = 1.02;
/// A piece of state takes at most this part of the memory.
constexpr int64_t piecesInLimit = 16;
/// The most plans that are finished only to show the frontier.
constexpr int curvePoints = 12;

using Module = OwningOpRef<ModuleOp>;

plan::EntryOp entryOf(ModuleOp module) { return *module.getOps<plan::EntryOp>().begin(); }

/// How many ops of this kind run in one call of the entry.
template <typename Op>
int64_t countRuns(ModuleOp module) {
  int64_t total = 0;
  module.walk([&](Op op) {
    int64_t runs = 1;
    for (Operation *inner = op; auto loop = inner->getParentOfType<plan::LoopOp>(); inner = loop)
      runs *= loop.getCount();
    total += runs;
  });
  return total;
}

int64_t largestHeavyResult(ModuleOp module, int64_t atMost = INT64_MAX) {
  int64_t largest = 0;
  module.walk([&](graph::Routine op) {
    if (stream::isHeavy(op) && bytesOf(op->getResult(0)) <= atMost)
      largest = std::max(largest, bytesOf(op->getResult(0)));
  });
  return largest;
}

bool isWorthwhile(int64_t peak, int64_t before) {
  return static_cast<double>(peak) <= worthwhileShare * static_cast<double>(before);
}

/// The sizes of pieces of state that are worth trying, where 0 is for moving tensors whole.
SmallVector<int64_t, 2> pieceSizes(ModuleOp model, std::optional<int64_t> limit) {
  int64_t total = 0;
  int64_t largest = 0;
  for (auto binding : model.getOps<plan::BindingOp>())
    if (binding.isAway()) {
      total += bytesOf(binding.getType());
      largest = std::max(largest, bytesOf(binding.getType()));
    }
  int64_t room = limit && *limit > 0 ? *limit : largest;
  auto piece = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(room / piecesInLimit)));
  if (largest <= piece || 2 * total <= room)
    return {0};
  return total <= room ? SmallVector<int64_t, 2>{0, piece} : SmallVector<int64_t, 2>{piece};
}

bool runPasses(ModuleOp module, function_ref<void(OpPassManager &)> addPasses) {
  PassManager passes(module.getContext());
  // The plan that is chosen is verified afterwards.
  passes.enableVerifier(false);
  addPasses(passes);
  return succeeded(passes.run(module));
}

/// One way of streaming and lowering.
struct Recipe {
  int64_t stepPieces = 1;
  int64_t resultLimit = 0;
  int64_t room = 0;
  int64_t pieceBytes = 0;
};

struct Variant {
  Recipe recipe;
  Module module;
  schedule::Schedules schedules;
  bool redoesFlops = false;
};

bool countsRows(const Variant &variant) {
  return llvm::any_of(variant.module.get().getOps<plan::RoutineOp>(),
                      [](plan::RoutineOp kernel) { return !plan::countsOf(kernel).empty(); });
}

/// A schedule of a variant.
struct Candidate {
  const Variant *variant = nullptr;
  size_t point = 0;
  int64_t peakBytes = 0;
  double seconds = 0;
  bool redoesFlops = false;

  double margin() const { return redoesFlops ? redoMargin : 1; }
  auto size() const { return std::tuple(peakBytes, seconds); }
};

struct Finished : Scheduled {
  /// Its footprint, joined with that of the other entries.
  int64_t bytes = 0;
  /// It has no variant for the plainest plan, when there was no search.
  Candidate candidate = {};
};

class Searcher {
public:
  Searcher(ModuleOp model, const PlanOptions &options, const Footprint &taken,
           std::optional<int64_t> limit, report::Journal *journal)
      : model(model), options(options), taken(taken), limit(limit), journal(journal),
        residence(model, options.target) {}

  Scheduled run() {
    Finished plan = choose();
    if (Finished better = stretched(plan); better.packed)
      plan = std::move(better);
    if (journal && plan.packed)
      tellJournal(plan.candidate.variant);
    return broken ? Scheduled() : std::move(plan);
  }

private:
  Finished choose() {
    SmallVector<int64_t, 2> sizes = pieceSizes(model, options.smallest ? std::nullopt : limit);
    Recipe recipe = {.room = options.target.room, .pieceBytes = sizes.front()};
    Module whole = skipping(model.clone());
    Module plain = lowered(*whole, recipe);
    if (!broken && taken.bytes() > 0)
      if (Finished plan = place(plain->clone(), 1); plan.bytes <= taken.bytes())
        return plan;
    explore(*whole, std::move(plain), recipe);
    for (int64_t size : llvm::drop_begin(sizes)) {
      recipe.pieceBytes = size;
      explore(*whole, lowered(*whole, recipe), recipe);
    }
    if (broken)
      return {};
    if (!limit && options.lean) {
      std::vector<Candidate> frontier = mergedFrontier();
      Candidate best = leanestOf(frontier);
      Finished fitting = fastestWithin(frontier, taken.bytes());
      return fitting.packed ? std::move(fitting) : finish(best);
    }
    if (!limit) {
      Candidate alone = smallestOfTheFast();
      candidates.erase(std::remove_if(candidates.begin() + 1, candidates.end(),
                                      std::mem_fn(&Candidate::redoesFlops)),
                       candidates.end());
      Finished fitting = fastestWithin(mergedFrontier(), taken.bytes());
      return fitting.packed ? std::move(fitting) : finish(alone);
    }
    std::vector<Candidate> frontier = mergedFrontier();
    // What an earlier entry has left is for state.
    bool isSpokenFor = residence.totalBytes() > *limit - taken.bytes() && taken.bytes() > 0;
    Finished fitting = fastestWithin(frontier, isSpokenFor ? taken.bytes() : *limit);
    return fitting.packed ? std::move(fitting) : finishSmallest(frontier);
  }

  /// The same plan with pieces that stretch, if they can and it costs next to nothing at the
  /// bounds. It keeps the rating by which it was chosen.
  Finished stretched(const Finished &plan) {
    const Candidate &chosen = plan.candidate;
    if (!plan.packed || !chosen.variant || chosen.variant->recipe.stepPieces == 1 ||
        plan::givenSizes(model).empty() || plan.bytes > limit.value_or(INT64_MAX))
      return {};
    Recipe recipe = chosen.variant->recipe;
    Module step = skipping(streamed(model, {.pieces = recipe.stepPieces, .stretch = true}));
    if (!bounded::stretches(*step))
      return {};
    if (recipe.resultLimit > 0)
      step = streamed(*step, {.limit = recipe.resultLimit});
    Module module = lowered(*step, recipe);
    if (broken || countRuns<plan::LaunchOp>(*module) > maxLaunches)
      return {};

    auto isNear = [](double x, double chosen) { return x <= stretchingCost * chosen; };
    std::vector<Candidate> near = candidatesOf(addVariant(std::move(module), recipe));
    std::erase_if(near, [&](const Candidate &c) {
      return !isNear(c.seconds, chosen.seconds) || !isNear(c.peakBytes, chosen.peakBytes) ||
             (c.redoesFlops && !chosen.redoesFlops);
    });
    std::ranges::sort(near, {}, [](const Candidate &c) { return std::tuple(c.seconds, c.size()); });
    // An entry that fits in what others have taken stays within that.
    double growth = plan.bytes > taken.bytes() ? stretchingCost : 1;
    auto bytes = static_cast<int64_t>(growth * static_cast<double>(plan.bytes));
    Finished best = fastestWithin(near, std::min(bytes, limit.value_or(bytes)));
    if (best.packed)
      entryOf(*best.packed).setSecondsAttr(entryOf(*plan.packed).getSecondsAttr());
    return best;
  }

  Finished fastestWithin(ArrayRef<Candidate> frontier, int64_t bytes) {
    for (const Candidate &candidate : frontier)
      if (candidate.peakBytes <= bytes)
        if (Finished plan = finish(candidate); plan.bytes <= bytes)
          return plan;
    return {};
  }

  void tellJournal(const Variant *chosen) {
    StringAttr name = entryOf(model).getSymNameAttr();
    journal->forgetSearch(name);
    if (!chosen)
      return;
    auto note = [&](report::SavingPass pass, const Variant &variant) {
      journal->noteLowered(pass, entryOf(*variant.module),
                           variant.schedules.frontier().front().peakBytes);
    };
    note(report::SavingPass::FormKernels, variants.front());
    note(report::SavingPass::Stream, *chosen);
    if (journal->wantsCurves)
      journal->curves[name] = sampleFrontier();
  }

  /// From the fastest on, each smaller than the last by about the same factor.
  std::vector<report::MemoryReport> sampleFrontier() {
    std::vector<Candidate> frontier = mergedFrontier();
    auto peakOf = [](const Candidate &c) { return static_cast<double>(c.peakBytes + 1); };
    double factor =
        std::pow(peakOf(frontier.back()) / peakOf(frontier.front()), 1.0 / (curvePoints - 1));
    std::vector<report::MemoryReport> reports;
    double next = peakOf(frontier.front());
    for (const Candidate &candidate : ArrayRef(frontier).drop_back())
      if (peakOf(candidate) <= next) {
        next = factor * peakOf(candidate);
        if (Finished plan = finish(candidate); plan.packed)
          reports.push_back(report::measureMemory(*plan.packed, options.target));
      }
    return reports;
  }

  void apply(ModuleOp module, function_ref<void(OpPassManager &)> addPasses) {
    broken = broken || !runPasses(module, addPasses);
  }

  Module streamed(ModuleOp source, const StreamOptions &how) {
    Module module = source.clone();
    apply(*module, [&](OpPassManager &passes) { addStreaming(passes, options.target.kind, how); });
    return module;
  }

  Module skipping(Module module) {
    if (countRuns<graph::LiveRowsOp>(*module) > 0)
      apply(*module, [&](OpPassManager &passes) { addSkipping(passes, options.target.kind); });
    return module;
  }

  Target targetOf(Recipe recipe) const {
    Target target = options.target;
    target.room = recipe.room;
    return target;
  }

  Module lowered(ModuleOp source, Recipe recipe) {
    Module module = source.clone();
    apply(*module,
          [&](OpPassManager &passes) { addLowering(passes, targetOf(recipe), recipe.pieceBytes); });
    return module;
  }

  void explore(ModuleOp whole, Module plain, Recipe recipe) {
    int64_t runs = -1;
    for (int64_t &pieces = recipe.stepPieces; pieces <= maxStepPieces; pieces *= 2) {
      Module inPieces = pieces == 1 ? Module() : skipping(streamed(model, {.pieces = pieces}));
      ModuleOp step = pieces == 1 ? whole : *inPieces;
      if (int64_t now = countRuns<graph::Routine>(step); std::exchange(runs, now) == now)
        return;
      std::optional<int64_t> smallest = exploreRooms(
          step, pieces == 1 ? std::exchange(plain, {}) : lowered(step, recipe), recipe);
      if (!smallest)
        return;
      exploreLimits(step, *smallest, recipe);
    }
  }

  /// Logits may be so much larger than an MLP's results that no limit for them reaches those.
  void exploreLimits(ModuleOp step, int64_t smallest, Recipe recipe) {
    int64_t reached = exploreLimitsBelow(largestHeavyResult(step), step, smallest, recipe);
    int64_t next = largestHeavyResult(step, reached);
    if (limit && next * resultsInPeak > smallest)
      exploreLimitsBelow(next, step, smallest, recipe);
  }

  /// Returns the last limit that it tried, or 0 if that was too fine. Lowers `smallest`.
  int64_t exploreLimitsBelow(int64_t largest, ModuleOp step, int64_t &smallest, Recipe recipe) {
    int64_t runs = countRuns<graph::Routine>(step);
    for (int64_t divisor : resultDivisors) {
      recipe.resultLimit = largest / divisor;
      Module module = streamed(step, {.limit = recipe.resultLimit});
      if (int64_t now = countRuns<graph::Routine>(*module); std::exchange(runs, now) == now)
        return recipe.resultLimit;
      std::optional<int64_t> peak = exploreRooms(*module, lowered(*module, recipe), recipe);
      if (!peak || !isWorthwhile(*peak, smallest))
        return peak ? recipe.resultLimit : 0;
      smallest = *peak;
    }
    return recipe.resultLimit;
  }

  /// `roomy` is the step, lowered with ample room. Returns the smallest peak, as `consider` does.
  std::optional<int64_t> exploreRooms(ModuleOp step, Module roomy, Recipe recipe) {
    std::optional<int64_t> smallest = consider(std::move(roomy), recipe);
    while (std::optional<int64_t> room =
               smallest ? kernels::tighterRoom(step, targetOf(recipe)) : std::nullopt) {
      recipe.room = *room;
      std::optional<int64_t> peak = consider(lowered(step, recipe), recipe);
      if (!peak || !isWorthwhile(*peak, *smallest))
        break;
      smallest = peak;
    }
    return smallest;
  }

  /// Returns its smallest peak, unless neither it nor any finer streaming is of use.
  std::optional<int64_t> consider(Module module, Recipe recipe) {
    progress.show("trying way " + Twine(variants.size() + 1) + " to run the step");
    if (broken || (!variants.empty() && countRuns<plan::LaunchOp>(*module) > maxLaunches))
      return std::nullopt;
    SymbolTableCollection symbols;
    double seconds = schedule::estimateSeconds(entryOf(*module), options.target, symbols);
    if (!limit && !options.lean &&
        seconds > (taken.bytes() > 0 ? fittingSlowdown : tolerableSlowdown) * fastest)
      return std::nullopt;

    const Variant &variant = addVariant(std::move(module), recipe);
    // A loop that takes more memory is faster only by holding what the plain step makes twice.
    auto peakOf = [](const Variant &x) { return x.schedules.frontier().front().peakBytes; };
    if (peakOf(variant) <= peakOf(variants.front()))
      fastest = std::min(fastest, seconds);
    llvm::append_range(candidates, candidatesOf(variant));
    return candidates.back().peakBytes;
  }

  const Variant &addVariant(Module module, Recipe recipe) {
    using enum schedule::Reach;
    schedule::Reach reach = limit ? All : options.lean ? Cheap : Free;
    plan::EntryOp entry = entryOf(*module);
    Variant &variant =
        variants.emplace_back(Variant{recipe, std::move(module), {entry, options.target, reach}});
    entry.walk([&](plan::LaunchOp launch) {
      variant.redoesFlops |= launch->hasAttr(plan::redoneAttribute);
    });
    return variant;
  }

  std::vector<Candidate> candidatesOf(const Variant &variant) const {
    std::vector<Candidate> found;
    double penalty = countsRows(variants.front()) && !countsRows(variant) ? allRowsMargin : 1;
    for (auto [number, point] : llvm::enumerate(variant.schedules.frontier())) {
      Candidate candidate = {.variant = &variant, .point = number, .peakBytes = point.peakBytes};
      candidate.redoesFlops = variant.redoesFlops || point.redoneFlops > 0;
      candidate.seconds = secondsOf(variant.schedules, number) * candidate.margin() * penalty;
      found.push_back(candidate);
    }
    return found;
  }

  double secondsOf(const schedule::Schedules &schedules, size_t number) const {
    const schedule::Schedules::Point &point = schedules.frontier()[number];
    if (!options.target.movesTensors())
      return point.seconds;
    int64_t spare = limit.value_or(0) - std::max(point.peakBytes, taken.bytes());
    return schedule::overlappedSeconds(
        point.seconds, residence.secondsLeft(schedules.trafficOf(number), spare), options.target);
  }

  const Candidate &smallestOfTheFast() const {
    const Candidate *best = &candidates.front();
    auto isTolerable = [&](const Candidate &c) { return c.seconds <= tolerableSlowdown * fastest; };
    auto isIdle = [](const Candidate &c) {
      auto asLowered = static_cast<double>(c.variant->schedules.frontier().front().peakBytes);
      return c.point > 0 && static_cast<double>(c.peakBytes) > rescheduledShare * asLowered;
    };
    for (const Candidate &candidate : candidates)
      if (!candidate.redoesFlops && isTolerable(candidate) && !isIdle(candidate) &&
          (!isTolerable(*best) || candidate.size() < best->size()))
        best = &candidate;
    return *best;
  }

  Candidate leanestOf(ArrayRef<Candidate> frontier) {
    int64_t persistent = 0;
    for (auto binding : model.getOps<plan::BindingOp>())
      persistent += deviceBytesOf(binding, options.target.shards, /*alignment=*/1);
    return std::ranges::min(frontier, {}, [&](const Candidate &c) {
      return c.seconds * c.seconds * static_cast<double>(persistent + c.peakBytes);
    });
  }

  /// From the fastest to the smallest.
  std::vector<Candidate> mergedFrontier() {
    std::ranges::sort(candidates, {}, [](const Candidate &candidate) {
      return std::tuple(candidate.seconds, candidate.size());
    });
    int64_t least = std::ranges::min(candidates, {}, &Candidate::size).peakBytes;
    std::vector<Candidate> frontier;
    for (const Candidate &candidate : candidates) {
      if (frontier.empty() || candidate.peakBytes == least ||
          static_cast<double>(candidate.peakBytes) <=
              distinctShare * static_cast<double>(frontier.back().peakBytes))
        frontier.push_back(candidate);
      if (candidate.peakBytes == least)
        break;
    }
    return frontier;
  }

  /// Packing leaves gaps, so the lowest peak may not make the smallest plan.
  Finished finishSmallest(ArrayRef<Candidate> frontier) {
    Finished best = finish(frontier.back());
    for (const Candidate &candidate : llvm::reverse(frontier.drop_back())) {
      if (candidate.peakBytes > best.bytes)
        break;
      if (Finished plan = finish(candidate); plan.bytes <= best.bytes)
        best = std::move(plan);
    }
    return best;
  }

  Finished finish(const Candidate &candidate) {
    progress.show("packing an arena of " + formatSize(candidate.peakBytes));
    Module module = candidate.variant->module.get().clone();
    candidate.variant->schedules.apply(candidate.point, entryOf(*module));
    Finished plan = place(std::move(module), candidate.margin());
    plan.candidate = candidate;
    return plan;
  }

  Finished place(Module module, double margin) {
    Module unpacked = options.target.movesTensors() ? module->clone() : nullptr;
    Module packed = broken ? Module() : Scheduled::pack(std::move(module), options.target, margin);
    broken = !packed;
    if (broken)
      return {};
    Footprint joint = taken;
    joint.include(*packed, options.target);
    return {{std::move(packed), std::move(unpacked), margin}, joint.bytes()};
  }

  ModuleOp model;
  const PlanOptions &options;
  const Footprint &taken;
  std::optional<int64_t> limit;
  report::Journal *journal;
  offload::Residence residence;
  Progress progress{"lowering"};
  std::deque<Variant> variants;
  std::vector<Candidate> candidates;
  double fastest = std::numeric_limits<double>::infinity();
  bool broken = false;
};

} // namespace

int64_t Footprint::bytes() const {
  return arenaBytes + llvm::sum_of(llvm::make_second_range(blockBytes));
}

void Footprint::include(ModuleOp plan, const Target &target) {
  for (auto entry : plan.getOps<plan::EntryOp>())
    arenaBytes = std::max(arenaBytes, berth::arenaBytes(entry));
  for (auto block : plan.getOps<plan::BindingOp>()) {
    if (block.getRole() != plan::Role::saved)
      continue;
    int64_t &bytes = blockBytes[kernels::placeOf(block)];
    bytes = std::max(
        bytes, static_cast<int64_t>(llvm::alignTo(bytesOf(block.getType()), target.alignment())));
  }
}

Module Scheduled::pack(Module module, const Target &target, double margin, int64_t overlapLimit) {
  if (!runPasses(*module,
                 [&](OpPassManager &passes) { addPlacement(passes, target, overlapLimit); }))
    return {};
  SymbolTableCollection symbols;
  for (auto entry : module->getOps<plan::EntryOp>())
    entry.setSeconds(APFloat(schedule::estimateSeconds(entry, target, symbols) * margin));
  return module;
}

Scheduled searchEntry(ModuleOp model, const PlanOptions &options, const Footprint &taken,
                      std::optional<int64_t> limit, report::Journal *journal) {
  return Searcher(model, options, taken, limit, journal).run();
}

} // namespace berth::pipeline
