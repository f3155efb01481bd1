// Signature: what an entry takes and gives, as it is known before the model is built.

#pragma once

#include "passes/model/Joining.h"
#include "runtime/berth.h"

#include "llvm/Support/JSON.h"

namespace berth::build {

/// An input or an output. Its fields are those of berth_tensor_info.
struct Port {
  std::string name;
  std::string slot;
  berth_dtype dtype = BERTH_F32;
  std::vector<int64_t> bounds;
  /// For each axis, a text such as "length - 1", which is empty if it is fixed.
  std::vector<std::string> axes;
  model::Joining joining;

  bool varies() const;
  /// "F32[batch, 2]"
  std::string typeText() const;
};

struct Signature {
  std::string name;
  bool trains = false;
  bool evaluates = false;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
};

/// For each entry of a plan, in order.
std::vector<Signature> signaturesOf(mlir::ModuleOp module);

llvm::json::Value toJSON(const Port &port);
llvm::json::Value toJSON(const Signature &entry);
bool fromJSON(const llvm::json::Value &stored, Port &port, llvm::json::Path path);
bool fromJSON(const llvm::json::Value &stored, Signature &entry, llvm::json::Path path);

} // namespace berth::build
