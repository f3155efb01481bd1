// Queries on a program's tables.

#pragma once

#include "runtime/abi/Device.h"

#include <string_view>

namespace berth::runtime {

/// Its first element is the seed.
inline constexpr std::string_view randomStateName = "random.state";

/// Null if no binding has the name or alias.
const Binding *findBinding(const berth_program &program, std::string_view name);

} // namespace berth::runtime
