// Finds the entry that was planned for inputs of given shapes.

#pragma once

#include "runtime/model/Program.h"

namespace berth::runtime {

/// As berth_program_find_entry, which documents it.
Status findEntry(const berth_program &program, berth_entry_kind kind,
                 std::span<const berth_input_shape> shapes, const berth_entry_info *&outEntry);

} // namespace berth::runtime
