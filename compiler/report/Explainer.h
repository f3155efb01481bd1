// Explainer: puts into words what a journal noted, for each tensor of a finished plan.

#pragma once

#include "compiler/report/PlannedModel.h"

#include "llvm/ADT/MapVector.h"

namespace berth::report {

/// In the order in which they matter to someone who is short of memory.
enum class Verdict : uint8_t {
  Kept,
  Gradient,
  Recomputed,
  Moved,
  Dropped,
  Persistent,
  Temporary,
  Workspace,
  Removed,
  // These only add to one of the above.
  Narrowed,
  Streamed,
  Whole,
};

llvm::StringRef keyOf(Verdict verdict);

struct Reason {
  Verdict verdict;
  /// What tells this reason from the others with its verdict, whatever the names in `text`.
  llvm::StringRef cause;
  std::string text;
};

/// A tensor, with all its pieces and copies.
struct Finding {
  std::string title; ///< "gelu", or a binding's name.
  Origin origin;
  std::string type;
  /// Of one piece. It is 0 if the tensor is never stored.
  int64_t bytes = 0;
  int64_t bytesAtPeak = 0;
  /// Never empty.
  std::vector<Reason> reasons = {};
  const Site *site = nullptr;
  /// Set only if it is stored whole.
  const Provenance *whole = nullptr;
  /// The names of parameters that it goes by.
  std::vector<std::string> names = {};

  /// The reasons as sentences, each led by its verdict.
  std::vector<std::string> sentences() const;
};

class Explainer {
public:
  /// `model` was planned with reasons.
  Explainer(const PlannedModel &model, const PlanOptions &options, const EntryReport &entry);

  /// Of bindings, of what the entry stores, and of the model's ops whose results it does not.
  std::vector<Finding> findings;

  std::vector<StoredTensor> stored;
  /// For each of those, its place in `findings`.
  std::vector<size_t> findingOfStored;

  /// Adds, for a tensor that is stored whole, which of its axes a loop could cut. This searches
  /// the model, so it is for the few tensors that matter.
  void explainAxes(Finding &finding);

private:
  using Copies = llvm::SmallVector<const StoredTensor *, 2>;

  void explainBindings();
  /// When the launches at these positions move a tensor, and why.
  Reason whyMoved(llvm::ArrayRef<int64_t> transfers, llvm::StringRef why) const;
  void explainStored();
  void explainUnstored();
  Finding explainCopies(const Copies &copies, const Provenance *provenance) const;
  void explainShape(const Copies &copies, const Provenance &provenance, Finding &finding) const;
  Reason whyKept(const StoredTensor &tensor, const Provenance *provenance) const;
  Reason whyRecomputed(const StoredTensor &tensor, const Provenance *provenance) const;
  Reason whyDropped(const Site &site) const;
  bool isRedone(const StoredTensor &tensor) const;
  bool isKept(const StoredTensor &tensor, const Provenance *provenance) const;
  std::string lastReaderOf(const StoredTensor &tensor) const;

  const PlannedModel &model;
  const Journal &journal;
  const PlanOptions &options;
  const EntryReport &entry;
  bool hasBackward;
  std::vector<plan::LaunchOp> launches;
  llvm::DenseSet<mlir::Operation *> redoneLaunches;
  mlir::SymbolTable symbols;
  /// The positions of the launches that start transfers: of each binding, or by provenance.
  llvm::DenseMap<const void *, llvm::SmallVector<int64_t, 2>> transfers;
  llvm::DenseMap<mlir::Attribute, size_t> findingOfBinding;
  /// The ops of the model whose result has a finding.
  llvm::DenseSet<const Site *> explained;
  llvm::DenseMap<const Provenance *, mlir::OpResult> boundValues;
};

} // namespace berth::report
