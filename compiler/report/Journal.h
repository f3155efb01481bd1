// Journal: watches a model go through the pipeline, and notes what each pass decided.

#pragma once

#include "compiler/report/MemoryReport.h"
#include "compiler/report/Needs.h"
#include "passes/autodiff/SavedValues.h"

#include "mlir/Pass/Pass.h"
#include "llvm/Support/SourceMgr.h"

#include <deque>

namespace berth::report {

/// The places in the pipeline at which the journal looks, in order.
enum class Moment : uint8_t {
  Written,
  Simplified,
  SlicesPushed,
  Differentiated,
  FrozenPruned,
  LayersExpanded,
  SavesPruned,
  Bound,
};

/// What became of an op of the model.
struct SiteFate {
  bool simplifiedAway = false;
  /// Whether a routine took over its work, as a matmul does the addition of a bias.
  bool folded = false;
  /// Set if push-slices left it fewer rows.
  TensorType narrowedTo = {};
  /// Who read its result in the whole backward, and in the one without frozen weights' gradients.
  Need needIfAllTrained = {};
  Need need = {};
  /// Set if backward redoes it; see `sourcesOfRedone`.
  std::optional<const Provenance *> redoneFrom = {};
};

/// Why prune-saved chose to save a tensor.
struct Keeping {
  Need need;
  autodiff::KeptFor cause = autodiff::KeptFor::SmallestCut;
};

/// The name that an entry had in the model, before it was split.
llvm::StringRef modelEntryOf(const EntryReport &entry);

class Journal {
public:
  /// Without `withReasons`, it notes only what the ordinary report shows. `text` holds the model.
  Journal(bool withReasons, const llvm::SourceMgr &text) : withReasons(withReasons), text(&text) {}

  /// A pass that changes nothing but locations.
  std::unique_ptr<mlir::Pass> watch(Moment moment);

  /// For the search, which gives an entry of launches and loops as `pass` left it.
  void noteLowered(SavingPass pass, plan::EntryOp entry, int64_t peakBytes);

  /// An entry may be searched twice.
  void forgetSearch(mlir::StringAttr entry);

  /// For the main entry of the finished plan; none if that has no backward.
  std::vector<Saving> savings(const MemoryReport &report) const;

  std::deque<Site> sites;

  // These are filled only `withReasons`.

  llvm::DenseMap<const Site *, SiteFate> fates;
  llvm::DenseMap<const Provenance *, Keeping> keepings;
  /// The tensors that a loop of the chosen plan makes.
  llvm::DenseSet<const Provenance *> madeInLoops;
  /// Those that a loop of the chosen plan computes again, whatever the schedule.
  llvm::DenseSet<const Provenance *> redoneByLoops;
  /// The model as the search got it.
  mlir::OwningOpRef<mlir::ModuleOp> bound;

  /// Whether the search is to finish plans all along each entry's frontier.
  bool wantsCurves = false;
  /// By `modelEntryOf`, from the fastest plan on. The smallest is not among them.
  llvm::StringMap<std::vector<MemoryReport>> curves;

  void observe(Moment moment, mlir::ModuleOp module);

private:
  void tag(mlir::Operation *op, Provenance provenance);
  void nameSites(mlir::func::FuncOp entry);
  void divideIntoParts(mlir::func::FuncOp entry);
  void nameTensors(mlir::func::FuncOp entry);
  void noteSizes(Moment moment, mlir::func::FuncOp entry);
  void noteReasons(Moment moment, mlir::func::FuncOp entry);

  bool withReasons;
  /// Read only at the first moment.
  const llvm::SourceMgr *text;
  std::deque<Provenance> provenances;
  llvm::StringMap<std::vector<Saving>> savingsByEntry;
  /// From just before prune-saved to just after.
  llvm::DenseMap<mlir::Value, autodiff::KeptFor> causes;
};

} // namespace berth::report
