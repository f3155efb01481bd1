// `graph.layouts` says where weights lie in other libraries' files. It is data for the runtime,
// which alone knows its fields (runtime/checkpoints/Layouts.h).

#pragma once

#include "mlir/IR/Attributes.h"

#include <optional>
#include <string>

namespace berth::graph {

inline constexpr llvm::StringLiteral layoutsAttribute = "graph.layouts";

/// Nothing unless it is an array, of only arrays, dictionaries, strings and integers.
std::optional<std::string> layoutsAsJson(mlir::Attribute layouts);

} // namespace berth::graph
