// How bind-entries describes a split entry, whose forward and backwards are still one body.
//
//   plan.entry @f split attributes {saved = @f.saved,
//       backwards = [{name = "f.backward", cotangents = [@f.y.grad]}, ...]} {
//     ...                                             // forward
//     plan.boundary                                       // one before each backward
//     plan.write @w.grad, %sum {plan.backward = 0}
//   }

#pragma once

#include "llvm/ADT/StringRef.h"

namespace berth::kernels::split {

inline constexpr llvm::StringLiteral nameKey = "name";
inline constexpr llvm::StringLiteral cotangentsKey = "cotangents";
/// On a write: the position in `backwards` of the entry that makes it. Forward's have none.
inline constexpr llvm::StringLiteral backwardAttribute = "plan.backward";

inline constexpr llvm::StringLiteral forwardSuffix = ".forward";

} // namespace berth::kernels::split
