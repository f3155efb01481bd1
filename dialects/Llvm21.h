// What Berth uses of LLVM 22 that LLVM 21 lacks. A build against 21 includes this in every file.

#pragma once

#include "llvm/Config/llvm-config.h"

#if LLVM_VERSION_MAJOR == 21

#include "llvm/ADT/ScopeExit.h"

#include <functional>
#include <numeric>
#include <type_traits>

namespace llvm {

template <typename Range>
auto product_of(Range &&range) {
  return std::accumulate(range.begin(), range.end(), std::decay_t<decltype(*range.begin())>{1},
                         std::multiplies<>());
}

template <typename Range>
auto sum_of(Range &&range) {
  return std::accumulate(range.begin(), range.end(), std::decay_t<decltype(*range.begin())>{0});
}

template <typename Action>
struct scope_exit : detail::scope_exit<Action> {
  explicit scope_exit(Action action) : detail::scope_exit<Action>(std::move(action)) {}
};

} // namespace llvm

#endif
