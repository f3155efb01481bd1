// Provenance: which op of the model, and which part of the step, a tensor belongs to.
//
// It rides in locations, which every pass hands on and none decides by. So following it costs
// little, and cannot change a plan.

#pragma once

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Location.h"
#include "mlir/IR/Value.h"

#include "dialects/Tensors.h"

namespace berth::report {

/// An op of the model, as it was written.
struct Site {
  llvm::StringRef op; ///< "gelu"
  std::string name;   ///< "%wide", if the model's text is its only source.
  mlir::Location location;
  mlir::StringAttr entry;
  TensorType type;
  bool isView = false;
};

enum class Part : uint8_t {
  Forward,
  /// Needs no cotangent, but only backward uses it: the mask of a ReLU, say.
  Derivative,
  /// A cheap forward op that prune-saved has copied into backward.
  Redone,
  Backward,
  Update,
};

struct Provenance {
  const Site *site = nullptr; ///< Null for what the compiler adds of its own.
  Part part = Part::Forward;
  /// The whole tensor, before any loop cuts it.
  TensorType type = {};
  /// The parameter whose gradient it is, or that it updates.
  mlir::StringAttr parameter = {};

  bool isGradient() const { return parameter && part != Part::Update; }
};

/// `provenance` must outlive the IR. The result is described and printed as `location` is.
mlir::Location withProvenance(mlir::Location location, const Provenance &provenance);

/// Null if the plan was made without a journal.
const Provenance *provenanceOf(mlir::Location location);
const Provenance *provenanceOf(mlir::Value value);

/// "gelu", "backward of gelu", "gradient of mlp.up".
std::string titleOf(const Provenance &provenance);

} // namespace berth::report

MLIR_DECLARE_EXPLICIT_TYPE_ID(const berth::report::Provenance *)
